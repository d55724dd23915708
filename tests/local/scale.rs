//! Tests `scale`.

use cutover_testkit::{Load, Local, until_eq};

use crate::ARTIFACTS;

#[test]
fn scaling_uses_the_stored_settings_until_the_next_deploy() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 3).deploy("v1").ok();
    let load = Load::with_slow_posts(&[local.endpoint("hello")]);

    project.var("VERSION", "edited");
    project.run("scale --replicas 5").ok().says("scaled to 5 replica(s)").says("next deploy");
    project.run("status").ok().says("live=5/3");
    assert_eq!(local.running("hello"), ["v1"; 5]);

    project.run("scale --replicas 2").ok().says("scaled to 2 replica(s)");
    until_eq(|| local.running("hello"), ["v1"; 2]);
    let left = "live=2/3 [default.hello.web.v1.1, default.hello.web.v1.2] health=healthy";
    project.run("status --check").ok().says(left);

    project.deploy("v1").ok().says("restor").says("rev=v1 on");
    project.run("status").ok().says("live=3/3");
    assert_eq!(load.finish_on("v1").none_failed().versions(), ["v1"].into());
}

#[test]
fn at_zero_the_route_answers_503() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    // Unbuffered, half an upload holds a replica.
    project.set("proxy.buffer", false);
    project.set("proxy.drain_timeout", "30m").deploy("v1").ok();
    let held = local.endpoint("hello").hold_post();

    project.run("scale --replicas 0").ok().says("scaled to 0 replica(s)");
    assert_eq!(local.endpoint("hello").get("/").status, 503);
    assert_eq!(held.finish(), "v1");
    until_eq(|| local.running("hello").len(), 0);
    project.run("status --check").ok().says("live=0/1").says("health=stopped");

    project.run("scale --replicas 2").ok();
    assert_eq!(local.endpoint("hello").version(), "v1");
}

#[test]
fn what_was_never_deployed_cannot_be_scaled() {
    let local = Local::new(ARTIFACTS);
    local.project("hello").run("scale --replicas 2 --json").error(1, "not_deployed");
}
