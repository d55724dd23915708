//! Tests `why`, and records its whole text.

use cutover_testkit::{Local, MARKER, Outcome, Project, assert_no_marker, json, until, until_eq};

use crate::ARTIFACTS;

/// Replaces what differs between runs.
fn settings() -> insta::Settings {
    let mut settings = insta::Settings::clone_current();
    settings.set_filters(vec![
        (r"\d{4}-\d\d-\d\dT[\d:]+Z( \(\d+\w ago\))?", "[TIME]"),
        (r"\d+ of \d+ requests", "[N] of [N] requests"),
        (r"\d+ failed", "[N] failed"),
    ]);
    settings
}

/// It must end as `status --check` does.
#[track_caller]
fn why(project: &Project, selector: &str, code: i32) -> Outcome {
    project.run(&format!("status --check {selector}")).exits(code);
    let outcome = project.run(&format!("why {selector}")).exits(code);
    assert_no_marker(&outcome.printed());
    outcome
}

/// Runs the command that `why` ends with.
#[track_caller]
fn paste(project: &Project, outcome: &Outcome) {
    let command = outcome.lines().pop().unwrap();
    project.run(command.strip_prefix("  cutover ").unwrap()).ok();
}

#[test]
fn a_release_that_breaks_a_page_is_named_with_its_traceback_and_the_command_undoes_it() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    why(&project, "", 1).says("default.hello.web is not deployed").says("\n  cutover deploy\n");
    project.var("TRACEBACK_DETAIL", "'plan'").deploy("v1").ok();
    let well = "nothing is wrong with default.hello.web on 1 host(s)\n";
    assert_eq!(why(&project, "", 0).printed(), well);

    project.var("BROKEN_PATH", "/cart").deploy("v2").ok();
    let site = local.endpoint("hello");
    until("the requests count", || {
        site.get("/cart");
        project.run("status --check").code == Some(1)
    });
    // More lines than are read at first.
    let chatter: String = (0..500).map(|number| format!("line {number}\n")).collect();
    site.connect().unwrap().request("POST", "/print", chatter.as_bytes()).unwrap();
    let outcome = why(&project, "", 1);
    let _filters = settings().bind_to_scope();
    insta::assert_snapshot!(outcome.printed(), @r#"
    default.hello.web on local: [N] of [N] requests failed
      /cart: [N] failed
      since [TIME]
      just before: deploy of default.hello.web rev=v2 by alice at [TIME]
        it changed env.vars.BROKEN_PATH, env.vars.VERSION
      default.hello.web.v2 on local wrote, at [TIME]:
        | Traceback (most recent call last):
        |   File "views.py", line 7, in page
        | KeyError: 'plan'

    to return to what ran before that change, try:
      cutover rollback default.hello.web
    "#);

    let data = project.run("why --json").error(1, "degraded")["data"].take();
    let first = &data["findings"][0];
    assert_eq!(
        json!([first["kind"], first["hosts"], first["change"]["is_just_before"], data["undone"]]),
        json!(["requests", ["local"], true, null])
    );
    assert_eq!(first["log"]["lines"][2], "KeyError: 'plan'");
    assert_eq!(data["try"]["command"], "cutover rollback default.hello.web");

    paste(&project, &outcome);
    assert_eq!(why(&project, "", 0).printed(), well);
}

#[test]
fn a_deploy_that_was_undone_keeps_its_last_lines_and_fails_nothing() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.var("NO_LISTEN", 1).var("EXIT_AFTER_MS", 0).deploy("broken").exits(1);
    until_eq(|| project.column("status", "replicas")[0].as_array().unwrap().len(), 1);
    let _filters = settings().bind_to_scope();
    insta::assert_snapshot!(why(&project, "", 0).printed(), @r"
    nothing is wrong with default.hello.web on 1 host(s)
    the deploy of default.hello.web rev=broken by alice at [TIME] failed, and was undone
      health gate failed: default.hello.web.broken exited with code 7
      default.hello.web.broken on local wrote, at [TIME]:
        | started broken
        | giving up, as told
    ");

    project.unset_var("NO_LISTEN").unset_var("EXIT_AFTER_MS").var("BROKEN_PATH", "/cart");
    project.set("env.secrets.TRACEBACK_DETAIL", "{env: DETAIL}").env("DETAIL", MARKER);
    let deploy = project.set("rollout.verify.for", "30m").start_deploy("v2");
    deploy.wait_for("traffic 100% ok");
    until("the deploy is refused", || {
        local.endpoint("hello").get("/cart");
        deploy.printed().contains("verification failed")
    });
    deploy.finish().exits(1);
    // The old revision answers this path, so it has no failed request.
    why(&project, "", 0).says_in_order(&["rev=v2", "was undone", "| Traceback", "| KeyError: "]);
    let data = project.run("why --json").data();
    assert_no_marker(&data.to_string());
    assert_eq!(json!([data["findings"], data["undone"]["revision"]]), json!([[], "v2"]));
}

#[test]
fn a_member_that_is_needed_comes_before_those_that_need_it() {
    let local = Local::new(ARTIFACTS);
    let (web, mut api) = (local.project("web"), local.project("api"));
    let script = format!(
        "if [ -e '{}' ]; then echo 'FATAL: no licence'; exit 3; fi; exec '{}'",
        api.path("expired").display(),
        ARTIFACTS.app().display()
    );
    api.set("command", json!(["sh", "-c", script]));
    let shop = web.group("shop", &["web api", "api"]);
    shop.run("deploy --rev v1").ok();

    shop.run("stop api").ok();
    let stopped = why(&shop, "", 1).says_in_order(&[
        "shop.api.web cannot be reached: it is stopped (seen from local)\n",
        "stopped: shop.api.web\n",
        "\n  cutover start shop.api.web\n",
    ]);
    why(&shop, "api", 0).says("\nstopped: shop.api.web\n");
    paste(&shop, &stopped);
    why(&shop, "", 0);

    api.write("expired", "");
    local.endpoint("api").connect().unwrap().request("POST", "/exit", b"now").unwrap();
    until("the loop is noticed", || {
        shop.run("status --check").printed().contains("in a crash loop")
    });
    // It has no earlier revision, so no rollback is offered.
    why(&shop, "", 1).says_in_order(&[
        "shop.api.web on local: a crash loop: it exits with code 3\n",
        "last exit: code 3, at ",
        "| FATAL: no licence\n",
        "also:\n  shop.api.web cannot be reached",
        "\n  cutover logs shop.api.web --since ",
    ]);
    why(&shop, "web", 1).says("\n  cutover why shop.api.web\n");
}
