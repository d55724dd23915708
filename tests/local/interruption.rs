//! Tests that the CLI can be killed at any moment.

use cutover_testkit::{Load, Local, Signal, until_eq};

use crate::ARTIFACTS;

/// Each line of progress begins the next phase; the empty one stands for the very start.
const PHASES: [&str; 5] = ["", "run ok", "health gate passed", "proxy-swap ok", "stop-old"];

fn one_rerun_finishes_the_job_after(signal: Signal) {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 3).set("rollout.min_ready", "200ms").deploy("v0").ok();
    let load = Load::quick(&[local.endpoint("hello")]);

    for (number, phase) in (1..).zip(PHASES) {
        let version = format!("v{number}");
        let deploy = project.start_deploy(&version);
        deploy.wait_for(phase);
        deploy.end_with(signal);

        project.deploy(&version).ok().says(&format!("rev={version} on"));
        assert_eq!(local.endpoint("hello").version(), version, "after `{phase}`");
        until_eq(|| local.running("hello"), [version.as_str(); 3]);
    }
    load.finish_on("v5").none_failed();
}

#[test]
fn sigkill_at_every_phase() {
    one_rerun_finishes_the_job_after(Signal::KILL);
}

#[test]
fn sigterm_at_every_phase() {
    one_rerun_finishes_the_job_after(Signal::TERM);
}

#[test]
fn sigint_at_every_phase() {
    one_rerun_finishes_the_job_after(Signal::INT);
}

#[test]
fn without_a_rerun_the_host_goes_back_by_itself() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let deploy = project.set("rollout.min_ready", "20s").start_deploy("v2");
    until_eq(|| local.running("hello"), ["v1", "v2"]);
    deploy.signal(Signal::INT);
    let said = ["`cutover deploy` was interrupted", "nothing was committed", "`cutover status`"];
    // The signal itself ends it, which is how a shell knows to end its script.
    assert_eq!(deploy.finish().says_in_order(&said).code, None);

    until_eq(|| local.running("hello"), ["v1"]);
    project.run("status --check").ok().says("rev=v1");
}

#[test]
fn a_rerun_during_the_drain_touches_neither_the_new_replica_nor_the_old_request() {
    let local = Local::new(ARTIFACTS);
    let endpoint = local.endpoint("hello");
    let mut project = local.project("hello");
    // Unbuffered, half an upload holds a replica.
    project.set("proxy.buffer", false);
    project.set("proxy.drain_timeout", "30m").deploy("v1").ok();
    let held = endpoint.hold_post();
    let deploy = project.start_deploy("v2");
    until_eq(|| project.column("history", "outcome"), ["succeeded"; 2]);
    let serving = endpoint.get("/").header("x-instance").to_owned();
    deploy.end_with(Signal::KILL);

    project.deploy("v2").ok();
    assert_eq!(endpoint.get("/").header("x-instance"), serving);
    assert_eq!(held.finish(), "v1");
    until_eq(|| local.running("hello"), ["v2"]);
}
