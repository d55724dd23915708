//! Tests that what a host keeps is bounded, and that only what is cutover's is removed.

use cutover_testkit::{Engine, Fleet, Host, Load, until, until_eq};

use crate::ARTIFACTS;

pub fn a_removal_that_fails_after_the_swap_is_tried_again() {
    // The fault lies in Docker's own files.
    let fleet = Fleet::boot_preloaded_on(Engine::Docker, ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut project = fleet.project("hello");
    project.deploy("v1").ok();
    let old = host.inspect("default.hello.web.v1", ".Id");
    let pin = format!("/var/lib/docker/containers/{old}/pin");
    host.run(&format!("touch {pin} && chattr +i {pin}"));
    let load = Load::quick(&fleet.endpoints("hello"));

    project.deploy("v2").ok();
    until("the engine has refused", || {
        host.sh("grep 'pin: operation not permitted' /var/log/dockerd.log").code == Some(0)
    });
    assert_eq!(host.endpoint("hello").version(), "v2");
    assert_eq!(host.replicas("hello").len(), 2);

    host.run(&format!("chattr -i {pin}"));
    until_eq(|| host.replicas("hello"), ["default.hello.web.v2"]);
    load.finish_on("v2").none_failed();
}

pub fn twelve_deploys_leave_only_the_kept_revisions() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let registry = fleet.start_registry();
    let mut project = fleet.project("hello");
    project.set("rollout.keep", 3);
    let failing = [3, 6, 10, 11, 12];
    for number in 1..=12 {
        let version = format!("v{number}");
        let mut release = project.clone();
        release.set("image", fleet.publish(&format!("hello:{version}"), &version));
        if failing.contains(&number) {
            release.var("EXIT_AFTER_MS", 0).var("NO_LISTEN", 1);
        }
        release.run(&format!("deploy --rev {version}")).exits(failing.contains(&number).into());
    }
    drop(registry);

    until_eq(|| host.replicas("hello"), ["default.hello.web.v9"]);
    let tags = "docker images --format {{.Repository}}:{{.Tag}} | sed -n 's|.*/hello:||p' | sort";
    until_eq(|| host.sh(tags).ok().lines(), ["v5", "v7", "v8", "v9"]);
    assert_eq!(host.run("docker images -qf dangling=true"), "");
    for container in host.sh("docker ps -q").ok().lines() {
        let log = host.inspect(&container, "json .HostConfig.LogConfig");
        let bound = match host.engine {
            Engine::Podman => "journald",
            Engine::RootlessPodman => r#""Size":"10MB""#,
            _ => "max-size",
        };
        assert!(log.contains(bound), "the log of {container} has no bound: {log}");
    }

    project.run("prune").ok();
    host.inspect(Fleet::IMAGE, ".Id");
    for version in ["v8", "v7", "v5"] {
        project.run("rollback").ok();
        assert_eq!(host.endpoint("hello").version(), version);
    }
}

pub fn host_reset_leaves_only_volumes_and_what_is_not_ours() {
    let fleet = Fleet::boot_bare(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let _registry = fleet.start_registry();
    let image = fleet.publish("hello:1", "v1");
    host.run("docker network create foreign && docker run -d --name cutover-foreign --network foreign app:1");
    let inventory = || {
        host.run(
            "docker ps -a --format '{{.Names}}'; docker ps -q
             docker images -a --format '{{.Repository}}:{{.Tag}} {{.ID}}'
             docker network ls --format {{.Name}}
             find /root /home /var/lib/cutover -path '*cutover*' 2>/dev/null || true",
        )
    };
    let before = inventory();
    let mut project = fleet.project("hello");
    project.set("image", image).set("volumes", "['data:/data']").deploy("v1").ok();
    fleet.project("other").deploy("v1").ok();
    host.run("docker exec default.hello.web.v1 touch /data/row");

    project.run("host reset --yes").ok();
    assert_eq!(inventory(), before);
    assert_eq!(host.run("docker volume ls -q"), "default.data");

    project.deploy("v2").ok();
    host.run("docker exec default.hello.web.v2 test -e /data/row");
}

const HOLDERS: &str = "docker ps -q -f label=cutover.kind=volume-holder";

/// Runs a script that the agent must not get between the steps of.
fn unseen(host: &Host, script: &str) {
    let agent = host.own_container("agent");
    host.run(&format!("docker pause {agent}\n{script}\ndocker unpause {agent}"));
}

pub fn a_prune_spares_what_runs_and_a_lost_image_is_pulled_again() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let _registry = fleet.start_registry();
    let (mut web, mut job) = (fleet.project("hello"), fleet.project("job"));
    // Its image is in no registry, and no container of it runs.
    job.unset("proxy").unset("healthcheck").set("schedule", "'0 0 1 1 *'").deploy("v1").ok();
    for version in ["v1", "v2"] {
        web.set("image", fleet.publish(&format!("hello:{version}"), version));
        web.run(&format!("deploy --rev {version}")).ok();
    }
    web.run("prune").ok();
    until_eq(|| host.run(HOLDERS).lines().count(), 2);

    unseen(host, "docker kill default.hello.web.v2; docker system prune -af");
    job.run("run -- sleep 0").ok();
    let version = || host.endpoint("hello").get("/").header("x-version").to_owned();
    until_eq(version, "v2");
    web.run("events").ok().never_says("fetched again");
    web.run("rollback").ok();
    assert_eq!(version(), "v1");
    web.run("events").ok().says("an image of rev=v1 had been removed, and was fetched again");

    web.run("prune").ok();
    let remove = format!("docker rm -f default.hello.web.v1 $({HOLDERS}); docker system prune -af");
    unseen(host, &remove);
    until("the replica is back", || host.running("hello").len() == 1);
    until_eq(version, "v1");
    job.run("run -- sleep 0").exits(1).says("has been removed").says("cutover deploy");
}

pub fn a_lost_image_comes_from_another_host() {
    let fleet = Fleet::boot(ARTIFACTS, 2);
    let host = &fleet.hosts[1];
    let mut project = fleet.project("hello");
    project.set("peers", true).deploy("v1").ok();
    project.run("prune").ok();
    let remove = format!("docker rm -f default.hello.web.v1 $({HOLDERS}); docker system prune -af");
    unseen(host, &remove);
    until("the replica is back", || host.running("hello").len() == 1);
    project.run("events").ok().says("was fetched again from");
    until("it is healthy", || project.run("status --check").code == Some(0));
}

pub fn networks_are_repaired_and_go_with_the_last_member() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let (mut api, mut worker) = (fleet.project("api"), fleet.project("worker"));
    api.unset("proxy").set("proxy.port", 8000).var("PORT", 8000).var("VERSION", "v1");
    let shop = worker.unset("proxy").unset("healthcheck").group("shop", &["worker", "api"]);
    shop.run("group install --rev v1").ok();
    let forward = shop.start("port-forward api 18000:8000");
    forward.wait_for("forwarding 127.0.0.1:18000");
    fleet.sh("curl -fsS http://127.0.0.1:18000/env/VERSION").ok().says("v1");
    drop(forward);

    let (caller, gateway) = ("shop.worker.web.v1", host.own_container("gateway"));
    let call =
        format!("docker exec {caller} busybox wget -T 2 -qO- http://shop.api:8000/env/VERSION");
    let api_is_reached = || until_eq(|| host.sh(&call).stdout, "v1");
    let (id, disconnect) = (host.inspect(caller, ".Id"), "docker network disconnect cutover.shop");
    for container in [caller, &gateway] {
        host.run(&format!("{disconnect} {container}"));
        api_is_reached();
    }
    let all =
        format!("for name in {caller} shop.api.web.v1 {gateway}; do {disconnect} $name; done");
    unseen(host, &format!("{all}; docker network rm cutover.shop"));
    api_is_reached();
    assert_eq!(
        host.inspect(caller, ".Id") == id,
        host.engine.is_docker(),
        "only Podman's is replaced"
    );

    let networks = || host.run("docker network ls -f name=cutover --format {{.Name}}");
    shop.run("delete api --yes").ok();
    assert_eq!(networks(), "cutover.shop");
    shop.run("group uninstall").ok();
    assert_eq!(networks(), "");
    assert_eq!(host.run("docker ps -aq -f name=shop"), "");
    shop.run("group install --rev v1").ok();
    api_is_reached();
}
