//! Tests that requests in flight on the old revision finish, and delay nothing else.

use cutover_testkit::{Load, Local, until, until_eq};

use crate::ARTIFACTS;

#[test]
fn ten_deploys_of_an_app_that_dies_on_sigterm_fail_no_request() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 2).deploy("v0").ok();
    let load = Load::with_slow_posts(&[local.endpoint("hello")]);
    for number in 1..=10 {
        project.deploy(&format!("v{number}")).ok();
    }
    assert_eq!(load.finish_on("v10").none_failed().versions().len(), 11);
    until_eq(|| local.running("hello"), ["v10"; 2]);
}

#[test]
fn a_held_request_delays_neither_the_deploy_nor_other_requests() {
    let local = Local::new(ARTIFACTS);
    let (mut hello, mut other) = (local.project("hello"), local.project("other"));
    // Unbuffered, half an upload holds a replica.
    hello.set("proxy.buffer", false);
    hello.set("proxy.drain_timeout", "30m").deploy("v1").ok();
    other.deploy("v1").ok();
    let held = local.endpoint("hello").hold_post();

    hello.deploy("v2").ok();
    assert_eq!(local.endpoint("hello").version(), "v2");
    other.deploy("v2").ok();
    assert_eq!(local.endpoint("other").version(), "v2");
    assert_eq!(local.running("hello"), ["v1", "v2"]);

    assert_eq!(held.finish(), "v1");
    until_eq(|| local.running("hello"), ["v2"]);
}

#[test]
fn streams_go_on_through_a_deploy_until_their_clients_leave() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("proxy.drain_timeout", "30m").deploy("v1").ok();
    let (mut events, mut socket) =
        (local.endpoint("hello").events(), local.endpoint("hello").websocket());
    assert_eq!(events.read().unwrap().unwrap(), "data: v1\n\n");

    project.deploy("v2").ok();
    assert!(events.is_flowing());
    drop(events);
    assert!(socket.echoes());
    drop(socket);
    until_eq(|| local.running("hello"), ["v2"]);
}

#[test]
fn drain_timeout_ends_the_streams_of_the_deployed_service_alone() {
    let local = Local::new(ARTIFACTS);
    let [(mut a, mut a_events, mut a_socket), (_, mut b_events, mut b_socket)] =
        ["a", "b"].map(|name| {
            let mut project = local.project(name);
            project.set("proxy.drain_timeout", 1).deploy("v1").ok();
            (project, local.endpoint(name).events(), local.endpoint(name).websocket())
        });

    a.deploy("v2").ok();
    until("the old streams end", || !a_events.is_flowing() && !a_socket.echoes());
    until_eq(|| local.running("a"), ["v2"]);
    assert!(b_events.is_flowing() && b_socket.echoes());
}

#[test]
fn a_deploy_by_another_build_fails_no_request() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    local.project("other").deploy("v1").ok();
    let instance = || local.endpoint("other").get("/").header("x-instance").to_owned();
    let (before, mut socket) = (instance(), local.endpoint("other").websocket());
    let load = Load::with_slow_posts(&[local.endpoint("hello"), local.endpoint("other")]);

    project.use_another_build().deploy("v2").ok();
    assert!(socket.echoes());
    project.use_binary(ARTIFACTS.cutover).deploy("v3").ok();

    load.finish_on("v3").none_failed();
    assert_eq!(instance(), before, "a service that was not deployed keeps its replica");
}

#[test]
fn a_replica_gets_its_stop_signal_and_is_killed_after_the_timeout() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("stubborn");
    let script = "trap 'touch signalled' USR1; echo $$ >pid.$VERSION; while :; do sleep 0.1; done";
    project.write("stubborn.sh", script);
    project
        .unset("proxy")
        .set("command", "[sh, stubborn.sh]")
        .set("stop", "{signal: USR1, timeout: 3}");
    project.set("healthcheck", "{command: [test, -s, pid.v1]}").deploy("v1").ok();

    project.deploy("v2").ok();
    until("the old replica is signalled", || project.path("signalled").exists());
    until("it is killed", || project.sh("kill -0 $(cat pid.v1)").code != Some(0));
}
