//! Tests the revisions, names and output of a successful deploy.

use std::collections::BTreeSet;

use cutover_testkit::{FreePort, Load, Local, until_eq};

use crate::ARTIFACTS;

#[test]
fn progress_goes_to_stderr_phase_by_phase() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 3).deploy("v1").ok().never_says("stop-old");

    let names = "default.hello.web.v2.1, default.hello.web.v2.2, default.hello.web.v2.3";
    let deploy = project.deploy("v2").ok().never_says("\x1b").says_in_order(&[
        &format!("[local] run ok: {names}\n"),
        "[local] health gate passed (3 target(s))\n",
        "[local] proxy-swap ok\n",
        "[local] stop-old",
        "deployed default.hello.web rev=v2 on 1 host(s)\n",
    ]);
    assert!(!deploy.stdout.contains("[local]"), "{deploy}");
    assert_eq!(local.endpoint("hello").version(), "v2");
    until_eq(|| local.running("hello"), ["v2"; 3]);

    let line = format!("[local] default.hello.web rev=v2 live=3/3 [{names}] health=healthy");
    assert_eq!(project.run("status").ok().lines(), [line]);
}

#[test]
fn the_same_commit_again_changes_nothing_until_a_secret_does() {
    let local = Local::new(ARTIFACTS);
    let endpoint = local.endpoint("hello");
    let mut project = local.project("hello");
    project
        .var("VERSION", "v1")
        .set("env.secrets.TOKEN", "{env: TOKEN}")
        .env("TOKEN", "first-value");
    let commit = project.commit();
    project.run("deploy").ok().says(&format!("rev={commit} on 1 host(s)\n"));
    let instance = endpoint.get("/").header("x-instance").to_owned();
    let load = Load::quick(&[local.endpoint("hello")]);

    project.run("deploy").ok().says(&format!("rev={commit} on 1 host(s) (no change)"));
    assert_eq!(endpoint.get("/").header("x-instance"), instance);

    project.env("TOKEN", "second-value");
    project.run("deploy").ok().says("proxy-swap ok").says(&format!("rev={commit}-2 on"));
    assert_eq!(endpoint.get("/env/TOKEN").text(), "second-value");
    project.run("deploy").ok().says(&format!("rev={commit}-2 on 1 host(s) (no change)"));
    load.finish_on("v1").none_failed();
}

#[test]
fn a_content_revision_follows_the_file_and_not_git() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let revision = |project: &cutover_testkit::Project| {
        project.run("deploy --json").data()["revision"].as_str().unwrap().to_owned()
    };
    let without_git = revision(&project);
    project.set("revision", "content").commit();
    let first = revision(&project);
    project.commit();
    assert_eq!(revision(&project), first);
    let edited = revision(project.var("MODE", "fast"));
    let hashes: BTreeSet<_> = [&without_git, &first, &edited].map(|r| r.split('-').next()).into();
    assert_eq!(hashes.len(), 3, "{hashes:?}");
}

#[test]
fn selectors_pick_services_and_need_no_file() {
    let local = Local::new(ARTIFACTS);
    let mut hello = local.project("hello");
    hello.deploy("v1").ok().says("run ok: default.hello.web.v1\n");
    local.project("shop").set("role", "api").deploy("v1").ok();

    let (web, api) = ("default.hello.web", "default.shop.api");
    assert_eq!(hello.column("status", "service"), [web]);
    assert_eq!(hello.column("status '*'", "service"), [web, api]);
    for selector in ["shop", "default.shop", "'*.*.api'", api] {
        assert_eq!(hello.column(&format!("status {selector}"), "service"), [api]);
    }
    hello.run("status absent --check").exits(1);
    hello.sh("rm deploy.yml").ok();
    assert_eq!(hello.column("status '*' --hosts local", "service"), [web, api]);
}

#[test]
fn installations_with_different_homes_share_nothing() {
    let (one, two) = (Local::new(ARTIFACTS), Local::new(ARTIFACTS));
    one.project("hello").deploy("v1").ok();
    two.project("hello").deploy("v2").ok();
    one.project("hello").run("host reset --yes").ok();
    assert_eq!(two.endpoint("hello").version(), "v2");
    assert_eq!(two.project("hello").column("history", "revision"), ["v2"]);
}

#[test]
fn a_port_that_is_taken_is_named_and_the_old_route_stays() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let port = FreePort::reserve();
    let squatter = port.occupy();

    project.set("proxy.listen", port.address()).var("VERSION", "v2");
    let error = project.run("deploy --rev v2 --json").error(1, "port_taken");
    assert!(error.to_string().contains(&port.address().port().to_string()), "{error}");
    assert_eq!(local.endpoint("hello").version(), "v1");

    drop(squatter);
    project.deploy("v2").ok();
    assert_eq!(local.endpoint("hello").port(port.address().port()).version(), "v2");
}

#[test]
fn a_deploy_that_stops_first_says_why() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("singleton", true).deploy("v1").ok().never_says("stop-first");
    project.deploy("v2").ok().says("stop-first: it is a singleton");
    project.unset("singleton").set("rollout.recreate", true);
    project.deploy("v3").ok().says("stop-first: its file lets no two revisions run at once");
}
