//! Tests `history`.

use cutover_testkit::{Local, Signal, until_eq};

use crate::ARTIFACTS;

#[test]
fn history_tells_who_did_what_and_how_it_ended() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.env("CUTOVER_USER", "bob").deploy("v2").ok();
    project.clone().var("EXIT_AFTER_MS", 0).var("NO_LISTEN", 1).deploy("v3").exits(1);
    project.run("scale --replicas 2").ok();
    project.env("CUTOVER_USER", "carol").run("rollback").ok();

    let entries = || {
        let data = project.run("history --json").data();
        let mut entries = data["entries"].as_array().unwrap().clone();
        entries.sort_by_key(|entry| {
            entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
        });
        let fields = ["user", "action", "revision", "outcome"];
        let line =
            |entry: &serde_json::Value| fields.map(|name| entry[name].as_str().unwrap()).join(" ");
        entries.iter().map(line).collect::<Vec<_>>()
    };
    let mut expected = vec![
        "alice deploy v1 succeeded",
        "bob deploy v2 succeeded",
        "bob deploy v3 failed",
        "bob scale v2 succeeded",
        "carol rollback v1 succeeded",
    ];
    assert_eq!(entries(), expected);
    project.run("history").ok().says("alice").says("rollback").says("failed");

    let deploy = project.clone().var("UNREADY_WHILE", "/").start_deploy("v4");
    deploy.wait_for("run ok");
    assert_eq!(entries().last().unwrap(), "carol deploy v4 running");
    deploy.end_with(Signal::KILL);
    expected.push("carol deploy v4 interrupted");
    until_eq(entries, expected);
}

#[test]
fn history_keeps_the_last_100_entries() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    for round in 0..101 {
        project.run(&format!("scale --replicas {}", round % 2)).ok();
    }
    assert_eq!(project.column("history", "action"), ["scale"; 100]);
}

#[test]
fn a_change_from_a_clock_that_was_ahead_does_not_stay_the_last() {
    let local = Local::new(ARTIFACTS);
    let (mut web, mut api) = (local.project("web"), local.project("api"));
    let group = web.group("shop", &["web api", "api"]);
    group.run("group install --rev v1").ok();
    api.deploy("v2").ok();
    local.kill_agent();
    cutover_testkit::move_last_change_ahead(
        &local.home().join("processes/services/shop.api.web.json"),
    );

    web.deploy("v3").ok();
    group.run("group rollback").ok().says("applied [web]");
    let history = group.column("history", "revision");
    assert_eq!(history[2..], ["v2", "v3", "v1"]);
}
