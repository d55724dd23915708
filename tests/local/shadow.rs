//! A release is tested before it gets any user. A `for` of 30 minutes must end early, or the test hangs.

use std::io;

use cutover_testkit::{Client, Load, Local, MARKER, Project, assert_no_marker, until_eq};

use crate::ARTIFACTS;

const PAGES: usize = 10;
const TRACEBACK: [&str; 3] = ["Traceback (most recent call last):", "views.py", "KeyError"];

fn shadowed(local: &Local, shadow: &str) -> Project {
    let mut project = local.project("hello");
    project.set("rollout.shadow", shadow);
    project.set("env.secrets.TRACEBACK_DETAIL", "{env: DETAIL}").env("DETAIL", MARKER);
    project
}

/// About 100 requests a second, spread over all pages.
fn browsing(local: &Local) -> Load {
    let client = |first: usize| -> Client {
        let (endpoint, mut page) = (local.endpoint("hello"), first);
        Box::new(move || {
            page = (page + 1) % PAGES;
            let reply = endpoint.try_get(&format!("/page{page}"))?;
            if reply.status != 200 {
                return Err(io::Error::other(format!("{} from /page{page}", reply.status)));
            }
            Ok(reply.header("x-version").to_owned())
        })
    };
    Load::of((0..4).map(client).collect())
}

#[test]
fn one_broken_page_of_ten_is_found_in_live_traffic_and_fails_no_user() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let load = browsing(&local);
    project.set("rollout.shadow.for", "30m").set("rollout.traffic", "[50%]");
    project.run("plan --rev v2").ok().says("test them with shadow requests");
    let refused = project.var("BROKEN_PATH", "/page7").deploy("v2").exits(1);
    refused.never_says("traffic 50%").says_in_order(&TRACEBACK).says_in_order(&[
        "health gate passed",
        "rolled back: rev=v1 is still live",
        "error: shadow test failed: default.hello.web rev=v2 fails on /page7",
        "(new: 500 in ",
    ]);
    until_eq(|| local.running("hello"), ["v1"]);

    project.unset("rollout.traffic").set("rollout.shadow.for", "500ms").unset_var("BROKEN_PATH");
    project.deploy("v3").ok().says_in_order(&["shadow test passed", "proxy-swap"]);
    let report = load.finish_on("v3").none_failed();
    assert_eq!(Vec::from_iter(report.versions()), ["v1", "v3"]);
    project.run("rollback").ok().never_says("shadow requests");
}

#[test]
fn one_broken_page_of_ten_is_found_after_the_last_visitor_has_left() {
    let local = Local::new(ARTIFACTS);
    let mut project = shadowed(&local, "{for: 30m}");
    project.deploy("v1").ok().says("had no request to compare");
    for page in 0..PAGES {
        local.endpoint("hello").get(&format!("/page{page}?token=private"));
    }
    project.var("BROKEN_PATH", "/page7");
    let error = project.run("deploy --rev v2 --json").error(1, "verify_failed");
    let details = error["details"].to_string();
    assert!(error["message"].as_str().unwrap().ends_with("fails on /page7"), "{error}");
    assert!(TRACEBACK.iter().all(|line| details.contains(line)), "{error}");
    assert!(details.matches("views.py").count() >= 30, "{error}");
    assert_no_marker(&error.to_string());
    assert_eq!(local.endpoint("hello").get("/page7").status, 200);
}

#[test]
fn listed_requests_test_a_promotion_and_a_service_that_stops_first() {
    let local = Local::new(ARTIFACTS);
    let mut project = shadowed(&local, "{for: 30m, requests: [/, /pricing], copy_traffic: false}");
    project.deploy("v1").ok().says("to 2 path(s)");
    let load = browsing(&local);

    project.var("BROKEN_PATH", "/pricing").var("VERSION", "v2");
    project.run("deploy --hold --rev v2").ok().never_says("shadow requests");
    project.run("promote").exits(1).says("rev=v2 fails on /pricing");

    project.set("rollout.recreate", true).deploy("v3").exits(1).says("rev=v3 fails on /pricing");
    let report = load.finish_on("v1").none_failed();
    assert_eq!(Vec::from_iter(report.versions()), ["v1"]);
}
