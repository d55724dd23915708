//! `cutover rollback`

use cutover_testkit::{Load, Local, until_eq};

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
    project.env("TOKEN", "old-value").deploy("v1").ok();
    project.env("TOKEN", "new-value").deploy("v2").ok();
    project.env("TOKEN", "not-to-be-fetched");

    project.run("rollback").ok().says("TOKEN").never_says("STEADY").never_says("-value");
    assert_eq!(token(), "old-value");

    project.run("rollback --to-revision v2").ok();
    project.run("rollback --to-revision v1 --current-secrets").ok().says("rev=v1-2");
    assert_eq!(local.endpoint("hello").version(), "v1");
    assert_eq!(token(), "new-value");
}
