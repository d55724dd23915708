//! The everyday commands work on a whole app, and take a member's name.

use cutover_testkit::{Local, Project, json};

use crate::ARTIFACTS;

/// `web` has the project's deploy.yml, and a worker that needs it stands in the group.yml beside that.
fn shop(local: &Local) -> Project {
    let web = local.project("web");
    let worker = format!("{{hosts: local, command: [{:?}], needs: web}}", ARTIFACTS.app());
    let services = format!("  web: {{file: deploy.yml}}\n  worker: {worker}\n");
    let defaults = "defaults: {env: {secrets: {VERSION: {dotenv: .env, key: RELEASE}}}}";
    web.write("group.yml", &format!("version: 2\ngroup: shop\n{defaults}\nservices:\n{services}"));
    web.write(".env", "RELEASE=first\nOTHER=unused");
    web
}

#[test]
fn bare_commands_mean_the_app_where_its_file_lists_deploy_yml() {
    let local = Local::new(ARTIFACTS);
    let shop = shop(&local);
    let running = || shop.column("status", "revision");
    shop.run("deploy web --rev v1").ok().says("deployed shop.web.web rev=v1");
    assert_eq!(local.endpoint("web").version(), "first");
    shop.run("status --check").exits(1).says("[local] shop.worker.web is not deployed");
    shop.run("status web --check").ok().never_says("worker");

    shop.run("deploy --rev v1").ok().says("deploy report: applied [worker] unchanged [web]");
    shop.run("deploy --rev v1").ok().says("deploy report: no change [web, worker]");
    assert_eq!(shop.run("deploy --rev v1 --json").data()["applied"], json!(["web", "worker"]));
    shop.run("plan --rev v2").ok().says("plan for shop.web.web").says("plan for shop.worker.web");
    let deployed = shop.run("deploy --rev v2 --json").data();
    assert_eq!(deployed["applied"], json!(["web", "worker"]));
    assert_eq!(deployed["services"][1]["hosts"][0]["previous"], "v1");
    assert_eq!(running(), ["v2", "v2"]);
    shop.run("status --check").ok().says("shop.web.web rev=v2").says("shop.worker.web rev=v2");

    shop.run("rollback").ok().says("rolled back shop.worker.web to rev=v1");
    assert_eq!(running(), ["v1", "v1"]);
    shop.run("deploy worker --rev v3").ok();
    assert_eq!(running(), ["v1", "v3"]);
    shop.run("rollback worker").ok();
    assert_eq!(running(), ["v1", "v1"]);

    // A command for one service still means deploy.yml.
    shop.run("scale --replicas 2").ok().says("shop.web.web");
    shop.run("stop -f group.yml").exits(2).says("name one of: web, worker");
    shop.run("deploy wbe").exits(2).says("name one of: web, worker");
    shop.run("deploy --hold").exits(2).says("--hold is for one service");
}

#[test]
fn the_lock_of_a_whole_app_names_the_command_that_was_run() {
    let local = Local::new(ARTIFACTS);
    let mut shop = shop(&local);
    let hold = shop.write("hold", "");
    shop.set("healthcheck.timeout", "30m").var("UNREADY_WHILE", hold.display());
    let deploy = shop.start("deploy --rev v1");
    deploy.wait_for("web: run ok");
    shop.run("status").says("(deploy, pid").never_says("group install");
    std::fs::remove_file(hold).unwrap();
    deploy.finish().ok();
}

#[test]
fn a_deploy_yml_that_the_group_does_not_list_is_the_default() {
    let local = Local::new(ARTIFACTS);
    let project = local.project("hello");
    project.write("group.yml", "{version: 2, group: shop, services: {a: {hosts: h1, image: a}}}");
    project.run("validate").ok().says("default.hello.web");
}

#[test]
fn no_build_applies_settings_to_the_code_that_runs_and_keeps_its_name() {
    let local = Local::new(ARTIFACTS);
    let (mut project, site) = (local.project("hello"), local.endpoint("hello"));
    project.run("deploy --no-build").exits(2).says("nothing to keep");
    let start = format!("#!/bin/sh\nVERSION=$(cat code)-$MODE exec {:?}\n", ARTIFACTS.app());
    project.write("dist/start", &start);
    project.write("dist/code", "old");
    project.sh("chmod +x dist/start").ok();
    project.set("files", "dist").set("command", "./start").var("MODE", "slow");
    project.run("deploy --no-build").exits(2).says("is not deployed on local");
    project.run("deploy --rev v1").ok();

    project.write("dist/code", "new");
    project.run("deploy --no-build").ok().says("rev=v1 ").says("(no change)");
    project.var("MODE", "fast");
    project.run("plan --no-build").ok().says("v1 -> v1-2").never_says("files: changed");
    project.run("deploy --no-build").ok().says("rev=v1-2").never_says("ship");
    assert_eq!(site.version(), "old-fast");
    project.run("rollback").ok();
    assert_eq!(site.version(), "old-slow");
}
