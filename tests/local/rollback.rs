//! Tests `rollback`.

use cutover_testkit::{Load, Local, Project, until_eq};

use crate::ARTIFACTS;

#[test]
fn each_rollback_goes_further_back_to_a_revision_as_it_ran() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    for (version, replicas) in [("v1", 1), ("v2", 3), ("v3", 2)] {
        project.set("replicas", replicas).deploy(version).ok();
    }
    let load = Load::quick(&[local.endpoint("hello")]);

    project.run("rollback").ok().says("rev=v2");
    assert_eq!(local.endpoint("hello").version(), "v2");
    until_eq(|| local.running("hello"), ["v2"; 3]);
    project.run("rollback").ok().says("rev=v1");
    until_eq(|| local.running("hello"), ["v1"]);
    project.run("rollback --json").error(1, "no_such_revision");

    project.run("rollback --to-revision v9").exits(1).says("v9").says("v3");
    project.run("rollback --to-revision v3").ok();
    until_eq(|| local.running("hello"), ["v3"; 2]);
    load.finish_on("v3").none_failed();
}

#[test]
fn a_revision_that_failed_is_no_target() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.clone().var("EXIT_AFTER_MS", 0).var("NO_LISTEN", 1).deploy("v2").exits(1);
    project.deploy("v3").ok();
    assert_eq!(project.run("rollback --json").data()["revision"], "v1");
}

#[test]
fn secrets_that_differ_are_named_and_can_be_kept() {
    let local = Local::new(ARTIFACTS);
    let token = || local.endpoint("hello").get("/env/TOKEN").text();
    let mut project = local.project("hello");
    project
        .set("env.secrets", "{TOKEN: {env: TOKEN}, STEADY: {env: STEADY}}")
        .env("STEADY", "same-value");
    let shop = project.group("shop", &["hello"]);
    project.env("TOKEN", "old-value").deploy("v1").ok();
    project.env("TOKEN", "new-value").deploy("v2").ok();
    project.env("TOKEN", "not-to-be-fetched");

    for refused in [project.run("rollback"), shop.run("group rollback")] {
        let refused = refused.exits(2).says("TOKEN").never_says("STEADY").never_says("-value");
        refused.says("`--current-secrets`").says("`--old-secrets`");
    }
    project.run("rollback --old-secrets --current-secrets").exits(2);
    assert_eq!(token(), "new-value");
    assert_eq!(project.column("history", "action"), ["deploy"; 2]);

    project.run("rollback --old-secrets").ok().says("TOKEN").never_says("-value");
    assert_eq!(token(), "old-value");

    project.run("rollback --to-revision v2 --old-secrets").ok();
    project.run("rollback --to-revision v1 --current-secrets").ok().says("rev=v1-2");
    assert_eq!(local.endpoint("hello").version(), "v1");
    assert_eq!(token(), "new-value");
}

#[test]
fn a_terminal_is_asked_also_about_a_secret_that_only_one_revision_has() {
    let local = Local::new(ARTIFACTS);
    let variable = |name: &str| local.endpoint("hello").get(&format!("/env/{name}")).text();
    let mut project = local.project("hello");
    let shop = project.group("shop", &["hello"]);
    project.set("rollout.standby", "10m").env("A", "old-a").env("B", "old-b").env("C", "new-c");
    project.set("env.secrets", "{A: {env: A}, B: {env: B}}").deploy("v1").ok();
    project.set("env.secrets", "{A: {env: A}, C: {env: C}}").env("A", "new-a").deploy("v2").ok();

    let answer = |project: &Project, command: &str, keys: &str| {
        let mut terminal = project.start_on_terminal(command, 24, 200);
        terminal.wait_for("A, B (removed since), C (added since)");
        terminal.wait_for("Type `current` or `old`");
        terminal.press(keys);
        terminal.exit_code()
    };
    assert_eq!(answer(&project, "rollback", "\n"), Some(2));
    assert_eq!(local.endpoint("hello").version(), "v2");
    // The replica on standby has the old secrets, so it must not get the traffic.
    assert_eq!(answer(&shop, "group rollback", "yes\ncurrent\n"), Some(0));
    assert_eq!(["VERSION", "A", "B", "C"].map(variable), ["v1", "new-a", "old-b", "new-c"]);
}
