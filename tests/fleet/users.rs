//! Tests that any user of the engine may deploy, and that all of them share one state.

use cutover_testkit::{Engine, Fleet, Signal, until_eq};

use crate::ARTIFACTS;

pub fn a_member_of_the_docker_group_deploys_and_shares_locks_with_root() {
    let fleet = Fleet::boot_on(Engine::Docker, ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut root = fleet.project("hello");
    let mut member = root.clone();
    member.env("CUTOVER_USER", "bob").set("hosts", "[deploy@h1]").deploy("v1").ok();
    assert_eq!(host.endpoint("hello").version(), "v1");

    root.deploy("v2").ok();
    member.run("status --hosts deploy@h1").ok().says("[deploy@h1] default.hello.web rev=v2");
    member.run("history --hosts deploy@h1").ok().says("alice").says("bob");

    let held = root.var("UNREADY_WHILE", "/").set("healthcheck.timeout", "30m").start_deploy("v3");
    held.wait_for("run ok");
    member.deploy("v4").exits(3).says("alice");
    held.end_with(Signal::KILL);
    member.run("rollback").ok();
    until_eq(|| host.replicas("hello"), ["default.hello.web.v1"]);

    fleet.sh("ssh guest@h1 ls /var/lib/cutover/services").exits(2).says("Permission denied");
    member.run("host reset --yes").ok();
    assert_eq!(host.run("docker ps -aq"), "");
    assert_eq!(host.run("find /var/lib /home -path '*/cutover/*' ! -type d"), "");
}

pub fn cutover_home_makes_a_separate_installation() {
    let fleet = Fleet::boot_bare(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut shared = fleet.project("hello");
    let mut separate = shared.clone();
    shared.deploy("v1").ok();
    separate.env("CUTOVER_HOME", "/srv/second").set("proxy.listen", 8080).deploy("v2").ok();
    assert_eq!(host.endpoint("hello").version(), "v1");
    assert_eq!(host.endpoint("hello").port(8080).version(), "v2");

    separate.run("host reset --yes").ok();
    assert!(host.endpoint("hello").port(8080).connect().is_err());
    assert_eq!(host.endpoint("hello").version(), "v1");
    shared.run("status --check").ok().says("rev=v1");
}
