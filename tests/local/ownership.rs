//! Tests that the agent acts only on what it knows to be declared, and only on the selected service.

use std::fs;

use cutover_testkit::{Load, Local, until, until_eq};

use crate::ARTIFACTS;

#[test]
fn replicas_whose_state_file_is_missing_keep_serving_until_a_deploy_replaces_them() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let load = Load::quick(&[local.endpoint("hello")]);
    local.kill_agent();
    fs::remove_file(local.home().join("processes/services/default.hello.web.json")).unwrap();

    project.var("NO_LISTEN", 1).var("EXIT_AFTER_MS", 0).deploy("v2").exits(1).says("gate failed");
    until_eq(|| local.running("hello"), ["v1"]);
    project.unset_var("NO_LISTEN").unset_var("EXIT_AFTER_MS").deploy("v3").ok();
    until_eq(|| local.running("hello"), ["v3"]);
    load.finish_on("v3").none_failed();
}

#[test]
fn a_damaged_recipe_costs_only_its_own_replica() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    local.kill_agent();
    let recipe = local.home().join("processes/runtime/replicas/default.hello.web.v1/recipe.json");
    assert!(recipe.exists());
    fs::write(&recipe, "").unwrap();

    project.deploy("v1").ok();
    until_eq(|| local.running("hello"), ["v1"]);
    assert_eq!(local.endpoint("hello").version(), "v1");

    // The same under an agent that knew the replica, and finds the damage when that ends.
    fs::write(&recipe, "").unwrap();
    let run = fs::read(recipe.with_file_name("run.json")).unwrap();
    let run: serde_json::Value = serde_json::from_slice(&run).unwrap();
    project.sh(&format!("kill -9 {}", run["data"]["started"]["process"]["pid"])).ok();
    until("the recipe is made anew", || recipe.metadata().is_ok_and(|it| it.len() > 0));
    until_eq(|| local.running("hello"), ["v1"]);
}

#[test]
fn a_short_name_never_deletes_a_member_of_another_group() {
    let local = Local::new(ARTIFACTS);
    let (mut other, mut api) = (local.project("other"), local.project("api"));
    api.group("shop", &["api"]);
    api.deploy("v1").ok();
    other.deploy("v1").ok();
    other.run("delete api --yes").never_says("deleted shop");
    assert_eq!(local.running("api"), ["v1"]);
    other.run("delete shop.api --yes").ok().says("deleted shop.api.web");
}

#[test]
fn a_scale_of_a_stopped_service_is_gated() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let sick = project.path("sick");
    project.var("SICK_WHILE", sick.display()).set("healthcheck.timeout", 5);
    project.set("replicas", 2).deploy("v1").ok();
    project.run("stop").ok();
    fs::write(sick, "").unwrap();
    project.run("scale --replicas 1 --json").error(1, "gate_failed");
}

#[test]
fn a_stop_ends_a_scheduled_run_and_a_failed_run_degrades() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("clock");
    project.unset("proxy").unset("healthcheck").set("schedule", "'* * * * * *'");
    project.var("NO_LISTEN", 1).deploy("v1").ok();
    until_eq(|| local.running("clock"), ["v1"]);
    project.run("stop").ok();
    assert!(local.running("clock").is_empty());

    project.var("EXIT_AFTER_MS", 0).deploy("v2").ok();
    until("a run has failed", || {
        let status = project.run("status --check");
        status.code == Some(1) && status.printed().contains("last run: exited with code 7")
    });
}

#[test]
fn an_open_console_postpones_an_upgrade() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let busy = project.write("busy", "");
    let console = project.start("run -- sh -c 'echo in; while [ -e busy ]; do sleep 0.05; done'");
    console.wait_for("in\n");
    project.use_another_build().deploy("v2").ok().says("upgrade postponed");
    fs::remove_file(busy).unwrap();
    console.finish().ok();
}
