//! Tests canary analysis over several hosts, and held deploys.

use cutover_testkit::{Fleet, Load, until, until_eq};

use crate::ARTIFACTS;

pub fn a_release_that_fails_real_requests_is_undone_everywhere_before_100_meet_it() {
    let fleet = Fleet::boot(ARTIFACTS, 3);
    let mut project = fleet.project("hello");
    project.deploy("v1").ok();
    let load = Load::quick(&fleet.endpoints("hello"));

    project.set("rollout.traffic", "[10%]").set("rollout.verify", "{for: 30m, min_requests: 20}");
    let deploy = project.var("BROKEN_WHILE", "/").deploy("v2").exits(1).says_in_order(&[
        "verification failed: default.hello.web rev=v2 at 10% of the traffic",
        "100.0% failed",
        " 0.0% failed",
    ]);
    for host in &fleet.hosts {
        assert_eq!(host.endpoint("hello").version(), "v1");
        until_eq(|| host.replicas("hello"), ["default.hello.web.v1"]);
    }
    let failures = load.finish_on("v1").failures;
    println!("{}{} requests met it", deploy.printed(), failures.len());
    assert!((1..100).contains(&failures.len()), "{failures:?}");
    assert!(failures.iter().all(|failure| failure.contains("500 from `v2`")), "{failures:?}");
    project.run("status --check").ok();
}

pub fn a_hold_survives_a_power_cut() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, endpoint) = (&fleet.hosts[0], fleet.hosts[0].endpoint("hello"));
    let mut project = fleet.project("hello");
    project.deploy("v1").ok();
    let held = project.var("VERSION", "v2").run("deploy --hold --rev v2 --json").data();
    let token = format!("Cutover-Preview: {}", held["preview_token"].as_str().unwrap());

    host.power_off();
    host.boot();
    until("a replica answers", || {
        let Ok(reply) = endpoint.try_get("/") else { return false };
        assert_ne!(reply.header("x-version"), "v2");
        reply.status == 200
    });
    until_eq(|| endpoint.get_with("/", &token).header("x-version").to_owned(), "v2");
    assert_eq!(endpoint.version(), "v1");

    project.run("promote").ok();
    assert_eq!(endpoint.version(), "v2");
    until_eq(|| host.replicas("hello"), ["default.hello.web.v2"]);
}
