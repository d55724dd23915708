//! A release is judged by its real requests. A window of 30 minutes must end early, or the test hangs.

use cutover_testkit::{
    Load, Local, MARKER, Project, Signal, assert_no_marker, json, until, until_eq,
};

use crate::ARTIFACTS;

/// A project whose `v1` serves under load, and whose next deploy is verified.
fn serving(local: &Local, window: &str) -> (Project, Load) {
    let mut project = local.project("hello");
    project.var("BROKEN_WHILE", project.path("outage").display()).deploy("v1").ok();
    project.set("rollout.verify.for", window);
    (project, Load::quick(&[local.endpoint("hello")]))
}

fn only_v1_is_left(local: &Local) {
    until_eq(|| local.running("hello"), ["v1"]);
    assert_eq!(local.endpoint("hello").version(), "v1");
}

#[test]
fn a_release_that_passes_its_check_and_fails_its_requests_is_undone_early() {
    let local = Local::new(ARTIFACTS);
    let (mut project, load) = serving(&local, "30m");
    project.var("BROKEN_WHILE", "/").deploy("v2").exits(1).never_says("proxy-swap").says_in_order(
        &[
            "health gate passed",
            "verifying default.hello.web at 100% of the traffic for 30m",
            "rolled back: rev=v1 is still live",
            "error: verification failed: default.hello.web rev=v2",
            "more than 1% of its requests failed",
            "new: ",
            "100.0% failed",
            "old: ",
            " 0.0% failed",
        ],
    );
    only_v1_is_left(&local);

    project.set("rollout.traffic", "[25%]");
    let error = project.run("deploy --rev v3 --json").error(1, "verify_failed");
    let step = &error["verification"][0];
    let judged =
        json!([step["share"], step["verdict"], step["fault"], step["old"]["server_errors"]]);
    assert_eq!(judged, json!([25.0, "condemned", "errors", 0]), "{error}");
    assert!(step["new"]["server_errors"].as_u64().unwrap() >= 2, "{error}");
    only_v1_is_left(&local);
    assert_eq!(project.column("history", "outcome").iter().filter(|it| *it == "failed").count(), 2);
    let failures = load.finish_on("v1").failures;
    assert!(failures.iter().all(|failure| failure.contains("500 from `v2`")), "{failures:?}");
}

#[test]
fn a_failed_verification_shows_the_paths_that_failed_and_what_the_app_wrote() {
    let local = Local::new(ARTIFACTS);
    let (mut project, _load) = serving(&local, "30m");
    project.set("env.secrets.TRACEBACK_DETAIL", "{env: DETAIL}").env("DETAIL", MARKER);
    let failed = project.var("BROKEN_PATH", "/").deploy("v2").exits(1).says_in_order(&[
        "error: verification failed",
        "  / failed ",
        "default.hello.web.v2 on local wrote:",
        "Traceback (most recent call last):",
        "KeyError",
    ]);
    assert_no_marker(&failed.printed());
}

#[test]
fn a_bad_release_is_undone_in_the_middle_of_a_gradual_rollout() {
    let local = Local::new(ARTIFACTS);
    let (mut project, load) = serving(&local, "30m");
    project.set("replicas", 3).run("scale --replicas 3").ok();
    project.set("rollout.max_surge", 1).var("BROKEN_WHILE", "/");
    project.deploy("v2").exits(1).says("verification failed");
    assert_eq!(local.endpoint("hello").version(), "v1");
    until_eq(|| local.running("hello"), ["v1"; 3]);
    let failures = load.finish_on("v1").failures;
    assert!(failures.iter().all(|failure| failure.contains("500 from `v2`")), "{failures:?}");
}

#[test]
fn an_outage_that_both_revisions_share_is_not_blamed_on_the_new_one() {
    let local = Local::new(ARTIFACTS);
    let (mut project, _load) = serving(&local, "3s");
    project.set("rollout.verify.min_requests", 5).write("outage", "");
    project
        .deploy("v2")
        .ok()
        .says("the old revision is no better")
        .says("rev=v2 on 1 host(s) (over");

    project.set("rollout.traffic", "[50%]");
    let step = &project.run("deploy --rev v3 --json").data()["verification"][0];
    assert_eq!(json!([step["verdict"], step["fault"]]), json!(["shared", "errors"]));
}

#[test]
fn too_little_traffic_is_unverified_and_fails_only_where_the_file_says_so() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("rollout.verify.for", "200ms");
    project.deploy("v0").ok().says("(unverified: too little traffic)");
    project.deploy("v1").ok().says("is unverified at 100%: fewer than 20 requests");

    project.set("rollout.verify.on_low_traffic", "fail").var("VERSION", "v2");
    let error = project.run("deploy --rev v2 --json").error(1, "low_traffic");
    assert_eq!(error["verification"][0]["new"]["requests"], 0);
    only_v1_is_left(&local);
}

#[test]
fn a_release_that_fails_its_few_requests_is_undone_with_any_surge() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 2).deploy("v1").ok();
    project.set("rollout.verify", "{for: 5s, min_requests: 1000}").var("BROKEN_WHILE", "/");
    let _load = Load::quick(&[local.endpoint("hello")]);
    for (key, value) in [("max_surge", "100%"), ("max_surge", "1"), ("traffic", "[25%]")] {
        let failed = project.set(&format!("rollout.{key}"), value).run("deploy --rev v2 --json");
        let error = failed.error(1, "verify_failed");
        assert!(error["verification"][0]["new"]["requests"].as_u64().unwrap() < 1000, "{error}");
        until_eq(|| local.running("hello"), ["v1"; 2]);
    }
}

#[test]
fn a_crash_in_the_window_undoes_the_release() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let deploy = project.set("rollout.verify.for", "30m").start_deploy("v2");
    deploy.wait_for("traffic 100% ok");
    // A POST, since a GET would be tried again on the old revision, and end that too.
    local.endpoint("hello").connect().unwrap().request("POST", "/exit", b"now").unwrap();
    deploy.finish().exits(1).says("verification failed: default.hello.web.v2 exited with code 7");
    only_v1_is_left(&local);
}

#[test]
fn a_release_that_is_too_slow_is_undone() {
    let local = Local::new(ARTIFACTS);
    let (mut project, load) = serving(&local, "30m");
    project.set("rollout.traffic", "[50%]").set("rollout.verify.min_requests", 5);
    project.set("rollout.verify.max_p99", "300ms").var("SLOW_MS", 400);
    project.deploy("v2").exits(1).says("its p99 is above 300ms");
    only_v1_is_left(&local);
    load.finish_on("v2").none_failed();
}

#[test]
fn without_the_cli_there_is_no_verdict_and_the_old_revision_returns() {
    let local = Local::new(ARTIFACTS);
    let (mut project, load) = serving(&local, "30m");
    let deploy = project.start_deploy("v2");
    until("v2 answers", || load.report().versions().contains("v2"));
    deploy.end_with(Signal::KILL);
    only_v1_is_left(&local);
    load.finish_on("v1").none_failed();
    project.run("status --check").ok().says("rev=v1");
    project.run("history").ok().says("interrupted");
}
