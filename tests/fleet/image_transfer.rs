//! Tests sending images from the operator's machine to the hosts, with no registry.

use cutover_testkit::{Engine, Fleet, Host, Project, Running, until, until_eq};

use crate::ARTIFACTS;
use crate::accessories::accessory;

const BULK: u64 = 60_000_000;
const IMAGES: &str = "docker images -a --no-trunc --format '{{.ID}} {{.Repository}}:{{.Tag}}'";

fn versions(fleet: &Fleet, service: &str) -> Vec<String> {
    fleet.hosts.iter().map(|host| host.endpoint(service).version()).collect()
}

/// The version is in a small layer on top, and in the image's settings.
fn write_dockerfile(project: &Project, between: &str, version: &str) {
    project.write("version", version);
    let top = format!("COPY version /version\nENV VERSION={version}\n");
    project.write("Dockerfile", &format!("{}{between}\n{top}", Fleet::DOCKERFILE));
}

/// The bytes that each host's network card received and sent meanwhile.
fn on_the_wire(fleet: &Fleet, work: impl FnOnce()) -> Vec<u64> {
    let before: Vec<_> = fleet.hosts.iter().map(Host::traffic).collect();
    work();
    fleet.hosts.iter().zip(before).map(|(host, before)| host.traffic() - before).collect()
}

pub fn a_dockerfile_serves_on_three_hosts_and_only_what_changed_crosses_the_wire() {
    // Each of these loads an archive in its own way.
    let fleet = Fleet::boot_mixed(&[Engine::Docker, Engine::Docker20, Engine::Podman], ARTIFACTS);
    let builder = fleet.start_operator_engine();
    let mut project = fleet.project_to_build("hello");
    refusals_leave_bare_hosts_bare(&fleet, &project);

    write_dockerfile(&project, "", "v1");
    let two_commands = r#"rm deploy.yml
        "$CUTOVER" init --hosts root@h1,root@h2,root@h3
        "$CUTOVER" deploy"#;
    let phases = ["building default.hello.web for linux/", "build ok", "ship ok: 2 of 2 layer(s)"];
    project.sh(two_commands).ok().says_in_order(&phases);
    assert_eq!(versions(&fleet, "hello"), ["v1"; 3]);
    project.run("plan").ok().says("a deploy would change nothing");
    project.run("deploy").ok().says("ship skipped (present)").says("(no change)");

    // Noise, so that compression saves nothing.
    project.sh(&format!("head -c {BULK} /dev/urandom >bulk")).ok();
    write_dockerfile(&project, "COPY bulk /bulk", "v2");
    a_broken_transfer_loads_nothing(&fleet, &mut project);
    let whole = on_the_wire(&fleet, || drop(project.run("deploy --rev v2").ok()));
    assert!(whole[0] < BULK * 9 / 10, "the first host did not resume: {whole:?}");
    assert!(whole[1..].iter().all(|bytes| (BULK..BULK * 11 / 10).contains(bytes)), "{whole:?}");
    assert_eq!(versions(&fleet, "hello"), ["v2"; 3]);

    write_dockerfile(&project, "COPY bulk /bulk", "v3");
    project.set("rollout.serial", 1).set("rollout.keep", 1);
    let (mut near, _tunnel) = with_no_save(&project, builder);
    let since = fleet.hosts[0].run("date +%s");
    let change = on_the_wire(&fleet, || {
        let shipped = "ship ok: 1 of 3 layer(s)";
        let all_before_any = [shipped, shipped, shipped, "batch 1 of 3"];
        near.run("deploy --rev v3").ok().says_in_order(&all_before_any).never_says("all of it");
    });
    println!("bytes on each link: {whole:?} for the image, {change:?} for a change to it");
    assert!(change.iter().all(|bytes| *bytes < 200_000), "{change:?}");
    assert_eq!(versions(&fleet, "hello"), ["v3"; 3]);
    let events =
        fleet.hosts[0].run(&format!("docker events --since {since} --until $(date +%s.%N)"));
    assert!(events.contains("image load") && !events.contains("image save"), "{events}");

    // A byte more in the middle of the large layer, and new times on all files.
    project.sh("sed -i '100000s/^/x/' bulk; touch tree/app tree/bin/busybox").ok();
    write_dockerfile(&project, "COPY bulk /bulk", "v4");
    near.unset("rollout.serial").unset_env("CUTOVER_BUILDER");
    let edit =
        on_the_wire(&fleet, || drop(near.run("deploy --rev v4").ok().never_says("all of it")));
    assert!(edit.iter().all(|bytes| *bytes < 200_000), "{edit:?}");
    let written = project.sh("md5sum <bulk").ok().stdout;
    for host in &fleet.hosts {
        let replica = &host.running("hello")[0];
        assert_eq!(
            host.run(&format!("docker exec {replica} busybox md5sum /bulk"))[..32],
            written[..32]
        );
    }

    let kept = |host: &Host| {
        host.run(&format!("{IMAGES} | grep cutover-kept | cut -d' ' -f1 | sort -u | wc -l"))
    };
    until_eq(|| kept(&fleet.hosts[0]), "2");
    project.unset("rollout").env("CUTOVER_BUILDER", "absent").run("rollback").ok();
    assert_eq!(versions(&fleet, "hello"), ["v3"; 3]);

    let several = "docker build --platform linux/s390x,linux/amd64,linux/arm64 -t several:1 .";
    write_dockerfile(&project, "ARG TARGETARCH\nENV BUILT_FOR=$TARGETARCH", "v5");
    project.unset_env("CUTOVER_BUILDER").sh(several).ok();
    project.run("deploy --local-image several:1 --rev v5").ok();
    assert_eq!(project.run("exec -- sh -c 'echo $BUILT_FOR'").ok().lines(), ["amd64"]);
    project.run("delete --yes").ok();
    until_eq(|| kept(&fleet.hosts[0]), "0");
}

/// Makes the engine reach the operator's loopback, as if it ran on that machine, and lets it not save.
fn with_no_save(project: &Project, builder: &Host) -> (Project, Running) {
    let forward = format!("exec ssh -N -R 5461:127.0.0.1:5461 root@{}", builder.address);
    let tunnel = project.start_sh(&forward);
    until("the tunnel listens", || builder.run("ss -ltn").contains(":5461 "));
    let program = project.write("no-save", "#!/bin/sh\n[ \"$1\" != save ] && exec docker \"$@\"\n");
    project.sh("chmod +x no-save").ok();
    let mut project = project.clone();
    project.env("CUTOVER_BUILDER", program);
    (project, tunnel)
}

fn refusals_leave_bare_hosts_bare(fleet: &Fleet, project: &Project) {
    let traces = format!("{IMAGES}; find /root /var/lib -maxdepth 3 -name '*cutover*'");
    let before = fleet.hosts[0].run(&traces);

    project.write("foreign/Dockerfile", "FROM scratch\nCOPY Dockerfile /\n");
    project.sh("DOCKER_BUILDKIT=1 docker build --platform linux/s390x -t foreign:1 foreign").ok();
    let error = project.run("deploy --local-image foreign:1 --json").error(1, "wrong_architecture");
    assert_eq!(error["hosts"].as_array().unwrap().len(), 3, "{error}");
    assert!(error["message"].as_str().unwrap().contains("is for linux/s390x"), "{error}");

    let mut process = fleet.project("process");
    process.unset("image").set("files", "dist").set("command", "./server");
    process.sh(r"mkdir dist && printf '\317\372\355\376\14\0\0\1%20s' '' >dist/server").ok();
    process.run("deploy").exits(1).says("`./server` is for darwin/arm64, and the host is linux/");

    project.run("deploy --local-image absent:1 --json").error(1, "image_unavailable");
    project.run("deploy --local-image --json").error(2, "usage");
    project
        .clone()
        .env("DOCKER_HOST", "unix:///run/absent")
        .run("deploy --json")
        .error(1, "no_builder");
    // It lasts long enough for the deploy to reach the hosts meanwhile.
    write_dockerfile(project, "RUN sleep 2 && echo the $((6 * 7))nd fault && false", "v0");
    let error = project.run("deploy --json").error(1, "build_failed");
    assert!(error["details"].to_string().contains("the 42nd fault"), "{error}");
    // Its log has been printed, so the error quotes none of it.
    project.run("deploy").exits(1).says("the 42nd fault").says(".web\n  hint: fix ");

    assert_eq!(fleet.hosts[0].run(&traces), before);
}

/// The connection ends in the middle of the large layer.
fn a_broken_transfer_loads_nothing(fleet: &Fleet, project: &mut Project) {
    let host = &fleet.hosts[0];
    let before = host.run(IMAGES);
    let cut = "ProxyCommand=sh -c 'dd bs=32k count=600 2>/dev/null | busybox nc %h %p'";
    project.set("ssh.options", format!("[-o, {cut:?}]"));
    let failed = project.run("deploy --rev v2 --limit h1").exits(1);
    failed
        .says_in_order(&["shipping 57", "connection to the agent was lost"])
        .never_says("ship ok");
    project.unset("ssh");
    until_eq(|| host.run("find /var/lib/cutover/runtime/docks -mindepth 1"), "");
    assert_eq!(host.run(IMAGES), before);
    assert_eq!(host.endpoint("hello").version(), "v1");
}

pub fn members_share_a_build_and_local_images_need_no_registry() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let builder = fleet.start_operator_engine_on(Engine::DockerOverlay2);
    let mut web = fleet.project_to_build("web");
    let stages = Fleet::DOCKERFILE.replace("scratch", "scratch AS app");
    web.write(
        "Dockerfile",
        &format!("{stages}ARG V\nENV VERSION=$V\nFROM app\nENV VERSION=last\n"),
    );
    web.sh("DOCKER_BUILDKIT=1 docker build -t store:1 .").ok();
    let build =
        |context| format!("{{context: {context}, target: app, args: {{V: 'a $b, \"c\"'}}}}");
    web.set("build", build("."));
    fleet.project("api").unset("image").set("build", build("../web"));
    accessory(&fleet, "db").set("image", "store:1").set("pull", "local");
    let mut shop = web.group("shop", &["web db", "api", "db"]);

    let installed = shop.run("group install --rev v1 --start-accessories").ok();
    let count = |text| installed.stderr.matches(text).count();
    assert_eq!(
        ["building shop", "ship ok: 1 of 1", "ship ok: 0 of 1", "ship skipped"].map(count),
        [1; 4],
        "{installed}"
    );
    assert_eq!(["web", "api"].map(|name| host.endpoint(name).version()), ["a $b, \"c\""; 2]);
    assert!(host.inspect("shop.db", ".Config.Env").contains("VERSION=last"));
    shop.env("CUTOVER_BUILDER", "absent").run("start -f db/deploy.yml").ok().says("(no change)");

    web.run("plan --local-image store:1").ok().says("image: localhost/cutover-build -> store:1");
    web.run("deploy --local-image store:1 --rev v2").ok().never_says("building");
    assert_eq!(host.endpoint("web").version(), "last");
    assert_eq!(host.run("docker images -q store"), "", "no tag of the user's is set on a host");

    web.write("tree/added", "new");
    let mut terminal = web.start_on_terminal("deploy --rev v3", 24, 100);
    terminal.wait_for("ship ok: 1 of 1 layer(s)");
    assert_eq!(terminal.exit_code(), Some(0));

    // A member that comes first runs what a later one builds in the same command.
    web.set("image", "shared:1").set("build", "{target: app, args: {V: fresh}}");
    fleet.project("api").set("image", "shared:1").set("pull", "local");
    web.group("shop", &["api", "web api", "db"]).run("group install --rev v4").ok();
    assert_eq!(host.endpoint("api").version(), "fresh");

    // The classic store too gives a small layer without the large one below it.
    web.unset("image").set("build", ".").sh("head -c 20000000 /dev/zero >bulk").ok();
    write_dockerfile(&web, "COPY bulk /bulk", "v5");
    web.run("deploy --rev v5").ok();
    write_dockerfile(&web, "COPY bulk /bulk", "v6");
    let (near, _tunnel) = with_no_save(&web, builder);
    near.run("deploy --rev v6").ok().says("ship ok: 1 of 3 layer(s)");
    assert_eq!(host.endpoint("web").version(), "v6");
    web.sh("docker images").ok().never_says("cutover-export");

    an_image_with_the_base_of_a_shipped_one_is_pulled(&fleet, &web);
}

/// containerd's store skips the layers that it has unpacked, and then cannot describe the image.
fn an_image_with_the_base_of_a_shipped_one_is_pulled(fleet: &Fleet, shipped: &Project) {
    let (_registry, image) = (fleet.start_registry(), format!("{}/pulled:1", Fleet::REGISTRY));
    write_dockerfile(shipped, "VOLUME /data", "pulled");
    shipped.sh(&format!("docker build -t {image} . && docker push {image}")).ok();
    let mut project = fleet.project("pulled");
    project.set("image", image).run("deploy --rev v1").exits(2).says("/data");
    project.set("volumes", "[{scratch: data, path: /data}]").run("deploy --rev v1").ok();
    assert_eq!(fleet.hosts[0].endpoint("pulled").version(), "pulled");
    project.run("deploy --rev v1").ok().says("(no change)");
}
