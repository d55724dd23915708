//! One command at a time changes a service.

use std::fs;

use cutover_testkit::{Local, Project, Running, Signal, json, until_eq};

use crate::ARTIFACTS;

/// v1 is live, and Alice's deploy of v2 waits at the gate while the file `hold` exists. The project
/// is Bob's.
fn alice_holds_the_lock(local: &Local) -> (Running, Project) {
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let hold = project.write("hold", "");
    let mut alice = project.clone();
    let deploy = alice
        .set("healthcheck.timeout", "30m")
        .var("UNREADY_WHILE", hold.display())
        .start_deploy("v2");
    deploy.wait_for("run ok");
    project.env("CUTOVER_USER", "bob").var("VERSION", "v3");
    (deploy, project)
}

#[test]
fn a_second_command_is_told_who_holds_the_lock_or_waits() {
    let local = Local::new(ARTIFACTS);
    let (alice, bob) = alice_holds_the_lock(&local);
    for command in ["deploy", "scale --replicas 2", "rollback", "delete --yes"] {
        bob.run(command).exits(3).says("alice");
    }
    bob.run("deploy --json").error(3, "locked");
    bob.run("status").ok().says("alice");
    local.project("other").deploy("v1").ok();

    let waiting = bob.start("deploy --rev v3 --wait-lock 10m");
    waiting.wait_for("alice");
    fs::remove_file(bob.path("hold")).unwrap();
    alice.finish().ok();
    waiting.finish().ok();
    assert_eq!(local.endpoint("hello").version(), "v3");
}

#[test]
fn a_slow_holder_keeps_the_lock_for_longer_than_a_silent_one_could() {
    let local = Local::new(ARTIFACTS);
    let (alice, bob) = alice_holds_the_lock(&local);
    bob.run("deploy --rev v3 --wait-lock 35s").exits(3);
    fs::remove_file(bob.path("hold")).unwrap();
    alice.finish().ok();
    assert_eq!(local.endpoint("hello").version(), "v2");
}

#[test]
fn a_silent_holder_loses_the_lock_and_changes_nothing_when_it_wakes() {
    let local = Local::new(ARTIFACTS);
    let (alice, bob) = alice_holds_the_lock(&local);
    alice.signal(Signal::STOP);
    bob.run("deploy --rev v3 --wait-lock 40s").ok();

    fs::remove_file(bob.path("hold")).unwrap();
    alice.signal(Signal::CONT);
    let woken = alice.finish();
    assert!(matches!(woken.code, Some(1 | 4)), "{woken}");
    assert_eq!(local.endpoint("hello").version(), "v3");
    until_eq(|| local.running("hello"), ["v3"]);
}

#[test]
fn a_step_may_call_cutover_while_rivals_are_refused() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let before = r#"
        "$CUTOVER" maintenance on || exit 1
        "$CUTOVER" rollback; echo "nested rollback: $?"
        CUTOVER_LOCK_TOKEN= "$CUTOVER" maintenance off; echo "rival: $?""#;
    project.env("CUTOVER", ARTIFACTS.cutover);
    project.set("steps.before_deploy", json!({"run": before}));
    project.set("steps.after_deploy", json!({"run": r#""$CUTOVER" maintenance off"#}));
    project
        .deploy("v2")
        .ok()
        .says_in_order(&["nested rollback: 2", "rival: 3"])
        .says("`rollback` of default.hello.web cannot run in a step of its own `deploy`");
    assert_eq!(local.endpoint("hello").version(), "v2");
}
