//! Tests that a new revision gets traffic only after its health check passes, and that a failure says why.

use std::fs;

use cutover_testkit::{Load, Local, Outcome, until_eq};

use crate::ARTIFACTS;

#[test]
fn no_request_reaches_a_replica_before_it_is_ready() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 2).deploy("v1").ok();
    let load = Load::quick(&[local.endpoint("hello")]);
    project.var("UNREADY_MS", 5000).deploy("v2").ok();
    load.finish_on("v2").none_failed();
}

#[test]
fn a_replica_that_exits_within_min_ready_never_serves() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let load = Load::quick(&[local.endpoint("hello")]);

    project.set("rollout.min_ready", "5s").var("EXIT_AFTER_MS", 3000);
    project.deploy("v2").exits(1).never_says("proxy-swap ok").never_says("deployed ");

    assert_eq!(load.finish_on("v1").none_failed().versions(), ["v1"].into());
    assert_eq!(project.column("status", "revision"), ["v1"]);
}

/// Deploys an app that fails its check in the way that this variable asks for.
#[track_caller]
fn failed_gate(name: &str, value: &str) -> Outcome {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("healthcheck.timeout", 4).set("healthcheck.probe_timeout", "1s").var(name, value);
    let deploy = project.deploy("v1").exits(1);
    until_eq(|| local.running("hello").len(), 0);
    deploy.says_in_order(&["http://", "/health"]).says("started v1")
}

#[test]
fn a_redirect_fails_the_gate_and_is_shown() {
    failed_gate("HEALTH", "301").says(" 301");
}

#[test]
fn a_denial_fails_the_gate_and_is_shown() {
    failed_gate("HEALTH", "403").says(" 403");
}

#[test]
fn a_closed_port_fails_the_gate_and_is_shown() {
    failed_gate("NO_LISTEN", "1").says("refused");
}

#[test]
fn a_check_that_hangs_fails_the_gate_and_is_shown() {
    failed_gate("HEALTH", "hang").says("timed out");
}

#[test]
fn a_crash_fails_the_gate_before_its_deadline_and_the_next_deploy_replaces_it() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 2).deploy("v1").ok();
    let load = Load::quick(&[local.endpoint("hello")]);

    project.set("healthcheck.timeout", "30m").var("EXIT_AFTER_MS", 0).var("NO_LISTEN", 1);
    project.deploy("v2").exits(1).says("code 7").says("giving up, as told");

    project.unset_var("EXIT_AFTER_MS").unset_var("NO_LISTEN").deploy("v3").ok();
    assert_eq!(load.finish_on("v3").none_failed().versions(), ["v1", "v3"].into());
    until_eq(|| local.running("hello"), ["v3"; 2]);
}

#[test]
fn a_command_that_does_not_exist_is_named() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.set("command", "[./no-such-server]").deploy("v2").exits(1).says("no-such-server");
    assert_eq!(local.endpoint("hello").version(), "v1");
}

#[test]
fn a_tcp_check_asks_only_for_an_open_port() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("healthcheck", "{tcp: 80}").var("HEALTH", 500).deploy("v1").ok();
    project.set("healthcheck", "{tcp: 80, timeout: 1}").var("NO_LISTEN", 1).deploy("v2").exits(1);
    assert_eq!(local.endpoint("hello").version(), "v1");
}

#[test]
fn a_command_check_passes_on_exit_code_0() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.unset("proxy").set("healthcheck", "{command: [test, -e, ready], timeout: 1}");
    project.deploy("v1").exits(1);
    project.write("ready", "");
    project.set("healthcheck", "{command: [test, -e, ready]}").deploy("v1").ok();
}

#[test]
fn a_worker_has_replicas_and_must_stay_up() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("jobs");
    project.unset("proxy").unset("healthcheck").set("replicas", 2).var("NO_LISTEN", 1);
    project.deploy("v1").ok().never_says("proxy-swap");
    project.run("status").ok().says("live=2/2");

    project.var("EXIT_AFTER_MS", 2000).deploy("v2").exits(1).says("code 7");
    until_eq(|| local.running("jobs"), ["v1"; 2]);
}

#[test]
fn status_check_fails_while_replicas_fail_their_check() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let sick = project.path("sick");
    project.set("healthcheck.interval", "100ms").var("UNREADY_WHILE", sick.display());
    project.deploy("v1").ok();
    project.run("status --check").ok();

    project.write("sick", "");
    until_eq(|| project.column("status", "health"), ["down"]);
    project.run("status --check").exits(1).says("live=0/1").says("503");

    fs::remove_file(sick).unwrap();
    until_eq(|| project.column("status", "health"), ["healthy"]);
}
