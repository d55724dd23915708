//! Paths, passwords, assets and maintenance, from the file to the client.

use std::fs;

use cutover_testkit::{Local, Project, until_eq};

use crate::ARTIFACTS;

#[test]
fn two_services_share_a_name_and_a_third_cannot_take_a_path() {
    let local = Local::new(ARTIFACTS);
    local.project("site").deploy("site").ok();
    let at_api = |name| {
        let mut project = local.project(name);
        project.set("proxy.host", "site.test").set("proxy.path", "/api");
        project
    };
    at_api("api").set("proxy.strip_path", true).deploy("api").ok();
    let site = local.endpoint("site");
    assert_eq!(
        (site.version(), site.get("/api/env/VERSION").text()),
        ("site".into(), "api".into())
    );

    at_api("rival").deploy("v1").exits(1).says("`site.test/api`").says("default.api.web");
    assert!(local.running("rival").is_empty());
}

#[test]
fn a_password_guards_the_site_and_is_shown_nowhere() {
    const OLD: &str = "Authorization: Basic YW5uOm1hcmtlci1vbmU=";
    const NEW: &str = "Authorization: Basic YW5uOm1hcmtlci10d28=";
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("proxy.basic_auth.ann", "{env: WORD}");
    project.deploy("v1").exits(1).says("proxy.basic_auth.ann ($WORD is not set");
    project.env("WORD", "").deploy("v1").exits(1).says("it is empty");
    project.env("WORD", "marker-one").deploy("v1").ok().never_says("marker");
    let endpoint = local.endpoint("hello");
    let statuses = || [OLD, NEW].map(|header| endpoint.get_with("/", header).status);
    assert_eq!((endpoint.get("/").status, statuses()), (401, [200, 401]));

    project.env("WORD", "marker-two");
    for command in ["plan", "plan --json", "deploy --json", "status --json", "events", "history"] {
        project.run(command).ok().never_says("marker");
    }
    assert_eq!(statuses(), [401, 200]);
    let saved = local.home().join("processes/proxy/routes/default.hello.web.json");
    assert!(!fs::read_to_string(saved).unwrap().contains("marker"));

    project.run("rollback --current-secrets").ok();
    assert_eq!(statuses(), [401, 200]);
}

/// Leaves only the file of this version, as a build would.
fn build<'a>(project: &'a mut Project, version: &str) -> &'a mut Project {
    fs::remove_dir_all(project.path("public")).ok();
    project.write(&format!("public/{version}.js"), version);
    project.write("public/same.js", version);
    project
}

#[test]
fn the_assets_of_kept_revisions_are_served_and_go_with_them() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("proxy.assets", "{path: /assets, from: public}").set("rollout.keep", 1);
    project.deploy("v1").exits(1).says("the assets' folder public is not on the host");

    build(&mut project, "v1").write("public/.env", "private");
    std::os::unix::fs::symlink("../deploy.yml", project.path("public/link")).unwrap();
    project.deploy("v1").ok();
    let endpoint = local.endpoint("hello");
    let get = |name: &str| endpoint.get(&format!("/assets/{name}")).text();
    // The app answers what the proxy does not, with an empty body.
    assert_eq!(["v1.js", ".env", "link"].map(get), ["v1", "", ""]);
    let served = || ["v1.js", "v2.js", "v3.js", "same.js"].map(get);

    build(&mut project, "v2").var("VERSION", "v2").run("deploy --rev v2 --hold").ok();
    assert_eq!(served(), ["v1", "v2", "", "v1"]);
    project.run("promote").ok();
    assert_eq!(served(), ["v1", "v2", "", "v2"]);
    build(&mut project, "v3").deploy("v3").ok();
    until_eq(served, ["", "v2", "v3", "v3"]);
    let store = local.home().join("processes/proxy/assets/default.hello.web");
    until_eq(|| fs::read_dir(&store).unwrap().count(), 2);

    project.run("rollback").ok();
    assert_eq!(served(), ["", "v2", "v3", "v2"]);
    project.run("delete --yes").ok();
    assert!(!store.exists());
}

#[test]
fn maintenance_lasts_through_a_deploy_a_stop_and_a_new_agent() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.run("maintenance on other --json").error(1, "not_deployed");
    let endpoint = local.endpoint("hello");
    let page = || Some(endpoint.get("/")).filter(|it| it.status == 503).unwrap().text();

    project.run("maintenance on --message 'Back <b>soon'").ok().says("maintenance is on for");
    assert!(page().contains("<p>Back &lt;b&gt;soon</p>"));
    project.run("status --check").ok().says("in maintenance since").says("by alice: Back <b>soon");

    local.kill_agent();
    project.write("closed.html", "Closed. {{message}}");
    project.set("proxy.error_pages.maintenance", "closed.html").deploy("v2").ok();
    assert_eq!(page(), "Closed. Back &lt;b&gt;soon");
    project.run("stop").ok();
    assert!(page().starts_with("Closed."));
    project.run("start").ok();

    project.run("maintenance off").ok();
    assert_eq!(endpoint.version(), "v2");
    project.run("status").ok().never_says("maintenance");
    project.run("events").ok().says_in_order(&["maintenance on by alice", "maintenance off by"]);
}
