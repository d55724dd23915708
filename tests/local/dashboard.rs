//! `cutover ui`, without a browser.

use cutover_testkit::{Authority, Dashboard, FreePort, Load, Local, until, until_eq};

use crate::ARTIFACTS;

fn page(path: &str) -> String {
    format!("/services/default.hello.web/{path}")
}

/// Confirms a change as its form does, and waits for what its command says.
#[track_caller]
fn order(dashboard: &Dashboard, verb: &str, form: &str, says: &str) {
    let state = form.split('&').next().unwrap().trim_start_matches("state=");
    dashboard.until_shown(&page(verb), &[&format!("value=\"{state}\""), "id=\"confirm\""]);
    assert_eq!(dashboard.post(&page(verb), form).status, 303);
    dashboard.until_shown(&page("rollout"), &[says]);
}

#[test]
fn a_request_without_the_token_or_with_a_foreign_host_or_origin_is_refused() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let dashboard = Dashboard::start(&project, "");
    let Dashboard { endpoint, authorization: key, .. } = &dashboard;
    dashboard.until_shown("/", &["Everything is up"]);
    let path_of = |url: &str| url[url.rfind('/').unwrap()..].to_owned();
    let (spent, fresh) = (path_of(&dashboard.urls()[0]), path_of(&dashboard.urls()[1]));
    let (port, scale, form) = (endpoint.address.port(), page("scale"), "state=v1/&replicas=2");

    for path in ["/", "/logs", &scale, "/absent", "/?token=", "/?token=0", &spent, &fresh] {
        let reply = endpoint.get(path);
        assert_eq!(reply.status, 401, "{path}");
        assert!(!reply.text().contains("hello"), "{path}");
    }
    assert_eq!(endpoint.get_with("/", "Accept: text/event-stream").status, 401);
    assert_eq!(endpoint.get_with("/", &format!("{key}0")).status, 401);
    let own = format!("Origin: http://{}", endpoint.address);
    assert_eq!(endpoint.post_with(&scale, &own, form).status, 401);
    let session = |path: &str| path.replacen('/', "/session", 1);
    for path in ["/", "/?token=", &spent] {
        assert_eq!(endpoint.post_with(&session(path), &own, "").status, 401, "{path}");
    }
    for host in [
        format!("evil.test:{port}"),
        format!("127.0.0.1.evil.test:{port}"),
        "127.0.0.1:1".into(),
        "localhost".into(),
    ] {
        let foreign = endpoint.clone().named(&host);
        assert_eq!(
            [foreign.get_with("/", key).status, foreign.get(&fresh).status],
            [403; 2],
            "{host}"
        );
    }
    for origin in
        ["http://evil.test", "null", "http://127.0.0.1:8080", &format!("https://127.0.0.1:{port}")]
    {
        let headers = format!("{key}\r\nOrigin: {origin}");
        let replies = [
            endpoint.get_with("/", &headers),
            endpoint.post_with(&session(&fresh), &headers, ""),
            endpoint.post_with(&scale, &headers, form),
        ];
        assert_eq!(replies.map(|it| it.status), [403; 3], "{origin}");
    }
    assert_eq!(endpoint.post_with(&scale, key, form).status, 403, "with no Origin");
    assert_eq!(dashboard.get(&format!("{scale}?{form}")).status, 200);
    assert_eq!(project.column("history", "action"), ["deploy"]);

    let moved = endpoint.clone().named(&format!("localhost:{port}")).get(&fresh);
    assert_eq!((moved.status, moved.header("location")), (303, &*dashboard.urls()[1]));
    let welcome = endpoint.post_with(&session(&fresh), &own, "");
    assert_eq!((welcome.status, welcome.header("set-cookie")), (200, ""));
    assert!(dashboard.get("/").header("content-security-policy").starts_with("default-src 'none'"));
    assert_eq!(dashboard.get("/services/%3Cb%3E/").status, 404);

    let read_only = Dashboard::start(&project, "--read-only");
    assert!(!read_only.until_shown(&page(""), &["1/1 ready"]).contains("class=\"button"));
    assert_eq!([read_only.get(&scale).status, read_only.post(&scale, form).status], [403; 2]);
    let taken = FreePort::reserve();
    let _holder = taken.occupy();
    project
        .run(&format!("ui --port {}", taken.address().port()))
        .exits(1)
        .says("choose another with `--port`");
}

#[test]
fn each_change_goes_through_its_command_and_its_lock() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let dashboard = Dashboard::start(&project, "");
    let load = Load::quick(&[local.endpoint("hello")]);

    order(&dashboard, "scale", "state=v1/&replicas=2", "scaled to 2 replica(s)");
    assert_eq!(local.running("hello"), ["v1"; 2]);
    dashboard.until_shown("/", &["it is scaled to 2, and its file says 1"]);
    for form in ["state=v1/&replicas=501", "state=v1/&replicas=-1", "state=v0/&replicas=3"] {
        assert_eq!(dashboard.post(&page("scale"), form).status, 409, "{form}");
    }
    project.var("VERSION", "v2").run("deploy --hold --rev v2").ok();
    order(&dashboard, "abort", "state=v1/v2", "aborted default.hello.web rev=v2");
    let held = project.var("VERSION", "v3").run("deploy --hold --rev v3 --json").data();
    let shown = dashboard.until_shown(&page(""), &["v3 is held"]);
    assert!(!shown.contains(held["preview_token"].as_str().unwrap()));
    order(&dashboard, "promote", "state=v1/v3", "promoted default.hello.web rev=v3");
    order(&dashboard, "restart", "state=v3/", "restarted default.hello.web rev=v3-2");
    load.finish_on("v3").none_failed();

    let stuck = project.var("UNREADY_WHILE", "/").start_deploy("v4");
    stuck.wait_for("run ok");
    order(&dashboard, "rollback", "state=v3-2/&to=v1", "failed, with exit code 3");
    drop(stuck);
    until_eq(|| local.running("hello"), ["v3"]);
    dashboard.until_shown("/", &["the deploy of v4 was interrupted"]);

    let mut other = local.project("other");
    other.deploy("v1").ok();
    dashboard.until_shown(
        "/services/default.other.web/",
        &["start the dashboard with its file", "1/1 ready"],
    );
    assert_eq!(dashboard.post("/services/default.other.web/restart", "state=v1/").status, 403);
}

#[test]
fn a_failure_is_explained_to_a_dashboard_that_starts_after_it() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.var("EXIT_AFTER_MS", 0).deploy("v2").exits(1);
    let _load = Load::quick(&[local.endpoint("hello")]);
    project.unset_var("EXIT_AFTER_MS").var("BROKEN_WHILE", "/").set("rollout.traffic", "[25%]");
    let error = project
        .set("rollout.verify.for", "30m")
        .run("deploy --rev v3 --json")
        .error(1, "verify_failed");

    let dashboard = Dashboard::start(&project, "");
    dashboard.until_shown("/", &["the deploy of v3 failed", "more than 1% of its requests failed"]);
    let figures = format!("({} 5xx, ", error["verification"][0]["new"]["server_errors"]);
    dashboard.until_shown(&page("rollout"), &["over the limit on errors", "At 25%", &figures]);
    until("the errors of a revision that has gone are charted", || {
        !dashboard.until_shown(&page(""), &["Errors, at most"]).contains("Errors, at most 0/s")
    });
    let second = project.column("history", "time").swap_remove(1);
    let crashed = page(&format!("rollout?at={}", second.as_str().unwrap()));
    dashboard.until_shown(&crashed, &["exited with code 7", "giving up, as told"]);
}

#[test]
fn a_group_is_drawn_and_a_crash_loop_and_a_certificates_end_stand_out() {
    let local = Local::new(ARTIFACTS);
    let (mut web, mut api) = (local.project("web"), local.project("api"));
    let (port, crash) = (FreePort::reserve(), api.path("crash"));
    web.use_certificate(&Authority::generate().issue_for(&["web.test"], 3))
        .set("proxy.tls.port", port.address().port());
    let script = format!("test ! -e {} && exec {}", crash.display(), ARTIFACTS.app().display());
    api.set("command", format!("[sh, -c, '{script}']"));
    let group = web.group("shop", &["web api", "api"]);
    group.run("group install --rev v1").ok();
    let dashboard = Dashboard::start(&group, "");
    let drawn = ["Group shop", "shop.web.web; routes: web.test; needs: shop.api.web", "edge need"];
    dashboard.until_shown("/", &drawn);
    dashboard.until_shown("/", &["the certificate for web.test on local expires at"]);

    assert_eq!(dashboard.post("/services/shop.web.web/scale", "state=v1/&replicas=2").status, 303);
    until_eq(|| [local.running("web").len(), local.running("api").len()], [2, 1]);
    api.write("crash", "");
    local.endpoint("api").try_get("/exit").ok();
    dashboard.until_shown("/", &["shop.api.web is in a crash loop on local", "crash_loop\" role"]);
}

#[test]
fn a_change_is_never_shown_as_better_or_worse_than_it_went() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let dashboard = Dashboard::start(&project, "");
    dashboard.until_shown("/", &["Everything is up<"]);

    project.set("steps.after_batch", "[{name: smoke, run: 'exit 9'}]").deploy("v2").exits(1);
    dashboard.until_shown("/", &["the deploy of v2 failed", "smoke"]);
    let form = dashboard.until_shown(&page("rollback"), &["Choose one"]);
    assert!(!form.contains("selected"), "what was taken back is no default");
    project
        .unset("steps")
        .set("steps.after_deploy", "[{name: late, run: 'exit 9'}]")
        .deploy("v3")
        .exits(5);
    dashboard.until_shown("/", &["have not all passed", "is live on all hosts, but a step failed"]);
    dashboard.until_shown(&page("rollback"), &["<option selected>v1<"]);

    let stuck = project.unset("steps").var("UNREADY_WHILE", "/").start_deploy("v4");
    dashboard.until_shown(&page("rollout"), &["deploy of v4", "in progress"]);
    local.kill_agent();
    stuck.finish();
    project.run("prune").ok();
    dashboard.until_shown("/", &["the deploy of v4 was interrupted"]);

    project.run("delete --yes").ok();
    until("nothing is left of it", || {
        let page = dashboard.get("/").text();
        page.contains("Nothing is deployed") && !page.contains("problems")
    });
}
