//! `deploy --hold`, `promote` and `abort`

use cutover_testkit::{Load, Local, Project, Signal, until_eq};

use crate::ARTIFACTS;

/// Gives the preview token.
fn hold(project: &mut Project, version: &str) -> String {
    let data =
        project.var("VERSION", version).run(&format!("deploy --hold --rev {version} --json"));
    data.data()["preview_token"].as_str().unwrap().to_owned()
}

/// The version that answers a request with the token.
fn preview(local: &Local, token: &str) -> String {
    let reply = local.endpoint("hello").get_with("/", &format!("Cutover-Preview: {token}"));
    reply.header("x-version").to_owned()
}

#[test]
fn only_the_token_reaches_a_held_revision_until_it_is_promoted() {
    let local = Local::new(ARTIFACTS);
    let endpoint = local.endpoint("hello");
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let load = Load::quick(std::slice::from_ref(&endpoint));
    let token = hold(&mut project, "v2");

    assert_eq!([preview(&local, &token), preview(&local, "another")], ["v2", "v1"]);
    let page = endpoint.get(&format!("/?cutover_preview={token}"));
    let cookie = format!("Cookie: {}", page.header("set-cookie").split(';').next().unwrap());
    assert_eq!(endpoint.get_with("/", &cookie).header("x-version"), "v2");
    project.run("status --check").ok().says("rev=v1").says("rev=v2 is held");
    project.run("scale --replicas 2 --json").error(1, "held");
    assert!(project.column("history", "outcome").contains(&"held".into()));

    let instance = page.header("x-instance");
    local.kill_agent();
    assert_eq!(preview(&local, &token), "v2");
    assert_eq!(hold(&mut project, "v2"), token, "a rerun keeps the token");
    local.kill_agent();
    assert_eq!(load.report().versions(), ["v1"].into());

    project.run("promote").ok().says("promoted default.hello.web rev=v2 on 1 host(s)");
    assert_eq!(endpoint.get("/").header("x-instance"), instance, "the previewed replica serves");
    until_eq(|| local.running("hello"), ["v2"]);
    load.finish_on("v2").none_failed();
    project.run("promote --json").error(1, "not_held");
}

#[test]
fn abort_or_another_deploy_ends_a_hold() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let load = Load::quick(&[local.endpoint("hello")]);

    let token = hold(&mut project, "v2");
    project.run("abort").ok().says("aborted default.hello.web rev=v2 on 1 host(s)");
    assert_eq!(preview(&local, &token), "v1");
    until_eq(|| local.running("hello"), ["v1"]);
    project.run("abort").ok().says("no revision of default.hello.web is held");

    hold(&mut project, "v3");
    project.deploy("v4").ok().says("replaces the held rev=v3");
    until_eq(|| local.running("hello"), ["v4"]);
    assert_eq!(load.finish_on("v4").none_failed().versions(), ["v1", "v4"].into());
}

#[test]
fn a_promotion_stays_held_when_it_is_interrupted_and_goes_when_it_is_judged_bad() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.set("rollout.traffic", "[50%]").set("rollout.verify.for", "30m");
    let token = hold(project.var("BROKEN_WHILE", "/"), "v2");

    let promote = project.start("promote");
    promote.wait_for("traffic 50% ok");
    promote.end_with(Signal::KILL);
    until_eq(|| local.endpoint("hello").get("/").header("set-cookie").to_owned(), "");
    assert_eq!([preview(&local, &token), local.endpoint("hello").version()], ["v2", "v1"]);

    let _load = Load::quick(&[local.endpoint("hello")]);
    project.run("promote --json").error(1, "verify_failed");
    until_eq(|| local.running("hello"), ["v1"]);
    project.run("status --check").ok().never_says("held");
}

#[test]
fn a_first_deploy_can_be_held() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let token = hold(&mut project, "v1");
    assert_eq!(preview(&local, &token), "v1");
    assert_eq!(local.endpoint("hello").get("/").status, 503);
    project.run("abort").ok();
    until_eq(|| local.running("hello").len(), 0);

    hold(&mut project, "v2");
    project.run("promote").ok();
    assert_eq!(local.endpoint("hello").version(), "v2");
}
