//! Tests that healing respects `scale`, `stop`, `start` and `restart`.

use cutover_testkit::{Fleet, Load, until, until_eq};

use crate::ARTIFACTS;
use crate::any_runtime::serving;

pub fn scale_stop_and_start_hold_through_healing_and_a_reboot() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let [mut scaled, mut paused] = ["scaled", "paused"].map(|service| fleet.project(service));
    scaled.set("replicas", 3).deploy("v1").ok();
    paused.set("replicas", 2).deploy("v1").ok();
    let two = |service: &str| [1, 2].map(|index| format!("default.{service}.web.v1.{index}"));
    let two_serve = |service: &str| {
        let endpoint = host.endpoint(service);
        until("it answers", || endpoint.try_get("/").is_ok_and(|reply| reply.status == 200));
        until_eq(|| serving(&endpoint).len(), 2);
        assert_eq!(host.running(service), two(service));
    };

    scaled.run("scale --replicas 2").ok();
    paused.run("stop").ok();
    until_eq(|| (host.replicas("scaled").len(), host.running("paused").len()), (2, 0));
    host.run("docker rm -f default.scaled.web.v1.1");
    two_serve("scaled");
    host.sh("docker start default.paused.web.v1.1").ok();
    until_eq(|| host.running("paused").len(), 0);

    // One line is of a container that a deploy has removed, and one is still in the agent's memory.
    let mut logged = fleet.project("logged");
    for version in ["v1", "v2"] {
        logged.deploy(version).ok();
        host.endpoint("logged").get(&format!("/say/said-by-{version}"));
    }
    let mut lines = vec!["started v1", "said-by-v1", "started v2", "said-by-v2"];
    until_eq(|| logged.column("logs", "text"), lines.clone());
    until_eq(|| host.replicas("logged"), ["default.logged.web.v2"]);

    host.power_off();
    host.boot();
    two_serve("scaled");
    // These hosts keep their journal in memory, and so lose what Podman had logged.
    lines.truncate(if host.engine.is_docker() { 4 } else { 2 });
    lines.push("started v2");
    until_eq(|| logged.column("logs", "text"), lines.clone());
    scaled.run("status --check").ok().says("live=2/3");
    paused.run("status --check").ok().says("health=stopped");
    assert_eq!(host.container_events("paused"), []);
    assert_eq!(host.endpoint("paused").get("/").status, 503);

    paused.run("start").ok();
    assert_eq!(serving(&host.endpoint("paused")).len(), 2, "`start` waits for the gate");
    host.run("docker rm -f default.paused.web.v1.2");
    two_serve("paused");
}

pub fn restarts_fail_no_request() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let [mut pair, mut lone] = ["pair", "lone"].map(|service| fleet.project(service));
    pair.set("replicas", 2).var("UNREADY_MS", 300).deploy("v1").ok();
    lone.var("UNREADY_MS", 300).deploy("v1").ok();
    let load = Load::with_slow_posts(&[host.endpoint("pair"), host.endpoint("lone")]);

    pair.var("VERSION", "undeployed").run("restart").ok();
    let names = ["default.pair.web.v1-2.1", "default.pair.web.v1-2.2"];
    until_eq(|| host.replicas("pair"), names);

    let before = names.map(|name| host.inspect(name, ".State.StartedAt"));
    pair.run("restart --replica 2").ok();
    until_eq(|| host.replicas("pair"), names);
    let after = names.map(|name| host.inspect(name, ".State.StartedAt"));
    assert!(after[0] == before[0] && after[1] != before[1], "{before:?}, then {after:?}");
    pair.run("restart --replica 3 --json").error(1, "no_replica");

    let before = host.inspect("default.lone.web.v1", ".State.StartedAt");
    lone.run("restart --replica 1").ok();
    until_eq(|| host.replicas("lone"), ["default.lone.web.v1"]);
    assert_ne!(host.inspect("default.lone.web.v1", ".State.StartedAt"), before);
    assert_eq!(load.finish_on("v1").none_failed().versions(), ["v1"].into());
}
