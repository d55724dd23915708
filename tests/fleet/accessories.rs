//! Tests that an accessory keeps its container and its data.

use cutover_testkit::{Fleet, Host, Project, until, until_eq};

use crate::ARTIFACTS;

/// The test app with the volume `NAME-data` at `/data`. It fails its check while `/data/sick` exists.
pub fn accessory(fleet: &Fleet, name: &str) -> Project {
    let mut project = fleet.project(name);
    project.unset("proxy").set("kind", "accessory").var("UNREADY_WHILE", "/data/sick");
    project.set("volumes", format!("['{name}-data:/data']"));
    project
}

/// It differs once the container was restarted or recreated.
pub fn id_and_start(host: &Host, container: &str) -> (String, String) {
    (host.inspect(container, ".Id"), host.inspect(container, ".State.StartedAt"))
}

pub fn an_accessory_is_restarted_but_only_restart_recreates_it() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    host.run("docker volume create default.db-data");
    let data = host.inspect("default.db-data", ".Mountpoint");
    let mut db = accessory(&fleet, "db");
    let script = "trap 'sleep 0.5; echo $VERSION >>/data/closed; exit' TERM; /app & wait";
    db.set("command", format!("[sh, -c, \"{script}\"]")).var("VERSION", "v1");
    db.set("healthcheck.interval", "100ms").set("healthcheck.restart_after", "500ms");
    let health = |db: &Project| db.column("status", "health");

    host.run(&format!("touch {data}/sick"));
    let start = db.start("start");
    start.wait_for("run ok");
    assert!(!start.printed().contains("started default.db"), "{}", start.printed());
    host.run(&format!("rm {data}/sick"));
    start.finish().ok().says_in_order(&["health gate passed", "started default.db"]);
    let first = id_and_start(host, "default.db");
    db.run("start").ok().says("no change");
    for refused in ["deploy", "scale --replicas 2", "rollback"] {
        let outcome = db.run(refused).says("accessory");
        assert!(matches!(outcome.code, Some(1 | 2)), "{outcome}");
    }

    // A service with the same check is the clock: it is replaced, and the accessory failed first.
    let mut clock = fleet.project("clock");
    clock.set("healthcheck.interval", "100ms").set("healthcheck.restart_after", "2s");
    clock.var("UNREADY_WHILE", "/sick").deploy("v1").ok();
    let instance = || host.endpoint("clock").get("/").header("x-instance").to_owned();
    let sick = instance();
    host.run(&format!("touch {data}/sick"));
    until_eq(|| health(&db), ["down"]);
    host.run("docker exec default.clock.web.v1 touch /sick");
    until("the service is replaced", || ![sick.as_str(), ""].contains(&instance().as_str()));
    db.run("status --check").exits(1);
    host.run(&format!("rm {data}/sick"));
    until_eq(|| health(&db), ["healthy"]);
    assert_eq!(id_and_start(host, "default.db"), first);

    host.run("docker kill default.db");
    until("it runs again", || id_and_start(host, "default.db").1 != first.1);
    until_eq(|| health(&db), ["healthy"]);
    assert_eq!(id_and_start(host, "default.db").0, first.0);

    db.var("VERSION", "v2");
    for command in ["status", "start"] {
        db.run(command).ok().says("file has changed").says("VERSION").says("cutover restart -f");
    }
    assert_eq!(id_and_start(host, "default.db").0, first.0);
    db.run("restart").ok();
    let version = || host.run("docker exec default.db sh -c 'echo $VERSION'");
    assert_eq!(version(), "v2");
    assert_eq!(host.run(&format!("cat {data}/closed")), "v1", "it had time to close its files");
    db.run("status --check").ok().never_says("changed");

    db.var("VERSION", "v3").var("HEALTH", 500).set("healthcheck.timeout", 2);
    db.run("restart").exits(1).says("500");
    assert_eq!(version(), "v2", "exit 1 means that the old settings run");

    db.run("stop").ok();
    assert_eq!(host.inspect("default.db", ".State.Running"), "false");
    assert_eq!(health(&db), ["stopped"]);
    db.run("start").ok();
    assert_eq!(version(), "v2");
}

pub fn volumes_have_one_owner_and_go_only_when_that_is_spelled_out() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    host.run("printf 'FROM app:1\\nVOLUME /data /var/extra\\n' | docker build -t store:1 -");
    let mut db = accessory(&fleet, "db");
    let started = db.set("image", "store:1").run("start").ok();
    assert_eq!(started.stderr.matches("warning: the image").count(), 1, "{started}");
    started.says_in_order(&["warning", "/var/extra", "default.db.var-extra"]);
    host.run("docker exec default.db sh -c 'echo one >/data/row; echo two >/var/extra/row'");
    let rows = || host.run("docker exec default.db cat /data/row /var/extra/row");
    let volumes = || crate::data::volumes(host);

    let mut second = accessory(&fleet, "second");
    for mount in ["'db-data:/data'", "{name: default.db-data, path: /data, external: true}"] {
        second.set("volumes", format!("[{mount}]"));
        second.run("start --json").says("accessory default.db").error(1, "volume_mismatch");
    }
    let mut web = fleet.project("web");
    web.set("volumes", "['db-data:/data']").run("deploy --json").error(1, "volume_mismatch");
    web.set("volumes", "['db-data:/data:ro']").deploy("v1").ok();
    web.run("delete --volumes --yes").ok();

    db.var("VERSION", "v2").run("restart").ok();
    assert_eq!(rows(), "one\ntwo");
    db.run("delete").exits(2).says("--yes");
    db.run("delete --volumes").exits(2).says("--yes");
    db.run("prune").ok();
    assert_eq!(rows(), "one\ntwo");

    db.run("delete --yes").ok();
    assert_eq!(host.run("docker ps -aq -f label=cutover.kind=accessory"), "");
    second.set("volumes", "['db-data:/data']").run("start --json").error(1, "volume_mismatch");
    db.run("host reset --yes").ok();
    assert_eq!(volumes(), ["default.db-data", "default.db.var-extra"]);
    db.run("start").ok();
    assert_eq!(rows(), "one\ntwo");

    host.run("docker volume create theirs");
    second.set("volumes", "['own:/data', {name: theirs, path: /theirs, external: true}]");
    second.run("start").ok();
    db.run("delete --volumes --yes").ok();
    assert_eq!(volumes(), ["default.own", "theirs"]);
    second.run("delete --volumes --yes").ok();
    assert_eq!(volumes(), ["theirs"]);

    // No member `needs` it, so only its group's record says that the app has run with its data.
    accessory(&fleet, "rows");
    let shop = fleet.project("front").group("shop", &["rows", "front"]);
    shop.run("deploy --rev v1").ok();
    shop.run("delete rows --yes").ok();
    host.run("docker volume rm shop.rows-data");
    shop.run("deploy --rev v1").exits(1).says("shop.rows-data, which is gone");
    assert_eq!(volumes(), ["theirs"]);
    shop.run("deploy --rev v1 --allow-empty").ok();
    shop.run("delete rows --volumes --yes").ok();
    shop.run("deploy --rev v1").ok();
    assert_eq!(volumes(), ["shop.rows-data", "theirs"]);
}
