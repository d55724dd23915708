//! Tests sending images from the operator's machine to the hosts, with no registry.

use cutover_testkit::{Engine, Fleet, Host, Project, until_eq};

use crate::ARTIFACTS;
use crate::accessories::accessory;

const BULK: u64 = 200_000_000;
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
    let fleet = Fleet::boot(ARTIFACTS, 3);
    fleet.start_operator_engine();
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
    a_broken_transfer_leaves_nothing(&fleet, &mut project);
    let whole = on_the_wire(&fleet, || drop(project.run("deploy --rev v2").ok()));
    assert!(whole.iter().all(|bytes| (BULK..BULK * 11 / 10).contains(bytes)), "{whole:?}");
    assert_eq!(versions(&fleet, "hello"), ["v2"; 3]);

    write_dockerfile(&project, "COPY bulk /bulk", "v3");
    project.set("rollout.serial", 1).set("rollout.keep", 1);
    let change = on_the_wire(&fleet, || {
        let shipped = "ship ok: 1 of 3 layer(s)";
        let all_before_any = [shipped, shipped, shipped, "batch 1 of 3"];
        project.run("deploy --rev v3").ok().says_in_order(&all_before_any);
    });
    println!("bytes on each link: {whole:?} for the image, {change:?} for a change to it");
    assert!(change.iter().all(|bytes| *bytes < BULK / 50), "{change:?}");
    assert_eq!(versions(&fleet, "hello"), ["v3"; 3]);

    let kept = |host: &Host| {
        host.run(&format!("{IMAGES} | grep cutover-kept | cut -d' ' -f1 | sort -u | wc -l"))
    };
    until_eq(|| kept(&fleet.hosts[0]), "2");
    project.unset("rollout").env("CUTOVER_BUILDER", "absent").run("rollback").ok();
    assert_eq!(versions(&fleet, "hello"), ["v2"; 3]);
    project.run("delete --yes").ok();
    until_eq(|| kept(&fleet.hosts[0]), "0");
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
    write_dockerfile(project, "RUN echo the $((6 * 7))nd fault && false", "v0");
    let error = project.run("deploy --json").error(1, "build_failed");
    assert!(error["details"].to_string().contains("the 42nd fault"), "{error}");

    assert_eq!(fleet.hosts[0].run(&traces), before);
}

/// The connection ends in the middle of the large layer.
fn a_broken_transfer_leaves_nothing(fleet: &Fleet, project: &mut Project) {
    let host = &fleet.hosts[0];
    let layers = match host.engine {
        Engine::Docker => "/var/lib/docker/overlay2 /var/lib/docker/tmp",
        _ => "$(docker info -f {{.Store.GraphRoot}})/*-layers",
    };
    let stored = format!("{IMAGES}; ls {layers}");
    let before = host.run(&stored);
    let cut = "ProxyCommand=sh -c 'dd bs=32k count=600 2>/dev/null | busybox nc %h %p'";
    project.set("ssh.options", format!("[-o, {cut:?}]"));
    let failed = project.run("deploy --rev v2 --limit h1").exits(1);
    failed
        .says_in_order(&["shipping 19", "connection to the agent was lost"])
        .never_says("ship ok");
    project.unset("ssh");
    until_eq(|| host.run("find /var/lib/cutover/runtime/docks -mindepth 1"), "");
    assert_eq!(host.run(&stored), before);
    assert_eq!(host.endpoint("hello").version(), "v1");
}

pub fn members_share_a_build_and_local_images_need_no_registry() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    fleet.start_operator_engine();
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
        ["building", "ship ok: 1 of 1", "ship ok: 0 of 1", "ship skipped"].map(count),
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
}
