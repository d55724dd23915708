//! `rollout.standby` keeps the old replicas running and unrouted.

use cutover_testkit::{Load, Local, until_eq};

use crate::ARTIFACTS;
use crate::any_runtime::serving;

#[test]
fn a_rollback_routes_to_the_standby_and_starts_nothing() {
    let local = Local::new(ARTIFACTS);
    let endpoint = local.endpoint("hello");
    let mut project = local.project("hello");
    project.set("replicas", 2).set("rollout.standby", "30m").deploy("v1").ok();
    let old = serving(&endpoint);
    let load = Load::quick(std::slice::from_ref(&endpoint));

    project.deploy("v2").ok().says("standby: 2 old replica(s) stay for 30m");
    assert_eq!(local.running("hello"), ["v1", "v1", "v2", "v2"]);
    assert!(serving(&endpoint).is_disjoint(&old));
    project.run("status --check").ok().says("default.hello.web.v1.1: standby");

    local.kill_agent();
    project.run("rollback").ok().says("to rev=v1").never_says("starting");
    assert_eq!(serving(&endpoint), old);
    until_eq(|| local.running("hello"), ["v1"; 2]);
    load.finish_on("v1").none_failed();
}

#[test]
fn a_standby_gives_way_to_the_next_rollout_and_expires() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("rollout.standby", "30m").deploy("v1").ok();
    project.deploy("v2").ok();
    project.deploy("v3").ok();
    until_eq(|| local.running("hello"), ["v2", "v3"]);

    project.set("rollout.standby", "2s").deploy("v4").ok();
    until_eq(|| local.running("hello"), ["v4"]);
    project.run("rollback").ok().says("starting 1 replica(s)");
    assert_eq!(local.endpoint("hello").version(), "v3");
}
