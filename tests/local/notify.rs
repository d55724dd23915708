//! Tests the webhooks of `notify`.

use cutover_testkit::{Local, MARKER, Webhook, assert_no_marker, json, until};

use crate::ARTIFACTS;

#[test]
fn outcomes_automatic_rollbacks_and_crash_loops_are_posted_as_json_and_for_slack() {
    let local = Local::new(ARTIFACTS);
    let (plain, slack) = (Webhook::start(MARKER, &[]), Webhook::start("slack", &[]));
    let mut project = local.project("hello");
    let crash = project.path("crash");
    let script =
        format!("echo $TOKEN; test ! -e {} && exec {}", crash.display(), ARTIFACTS.app().display());
    project.set("command", json!(["sh", "-c", script])).set("env.secrets.TOKEN", "{env: TOKEN}");
    let for_slack = json!({"url": slack.url, "format": "slack", "events": ["rolled_back"]});
    project
        .set("notify", json!([{"url": {"env": "HOOK"}}, for_slack]))
        .env("HOOK", &plain.url)
        .env("TOKEN", MARKER);
    let gist = |number| {
        let post = plain.post(number);
        assert_no_marker(&post.to_string());
        ["event", "action", "revision"]
            .map(|key| post[key].as_str().unwrap_or("-").to_owned())
            .join(" ")
    };

    project.deploy("v1").ok();
    assert_eq!(gist(1), "deployed deploy v1");
    let first = plain.post(1);
    assert_eq!(
        json!([first["service"], first["user"], first["hosts"]]),
        json!(["default.hello.web", "alice", ["local"]])
    );
    project.deploy("v1").ok().says("no change");
    project.var("EXIT_AFTER_MS", 0).deploy("v2").exits(1);
    assert_eq!(
        (gist(2), &plain.post(2)["code"]),
        ("rolled_back deploy v2".into(), &json!("gate_failed"))
    );
    let text = slack.post(1)["text"].as_str().unwrap().to_owned();
    assert!(
        text.starts_with(
            "deploy of default.hello.web to rev=v2 on local by alice failed, and was rolled back: "
        ),
        "{text}"
    );
    project.run("rollback").exits(1);
    assert_eq!(gist(3), "failed rollback -");

    // The rest is the agent's to post, with no command left.
    let killed = project.unset_var("EXIT_AFTER_MS").var("UNREADY_WHILE", "/").start_deploy("v3");
    killed.wait_for("run ok");
    drop(killed);
    assert_eq!(gist(4), "rolled_back deploy v3");
    assert!(slack.post(2)["text"].as_str().unwrap().contains("was rolled back to rev=v1"));
    local.kill_agent();
    project.unset_env("HOOK").unset_var("UNREADY_WHILE").deploy("v1").ok().says("$HOOK is not set");
    project.env("HOOK", &plain.url);
    project.write("crash", "");
    local.endpoint("hello").try_get("/exit").ok();
    assert_eq!(gist(5), "crash_loop - v1");
    until("it has crashed twice more", || {
        project.run("status --json").data()["services"][0]["replicas"][0]["restarts"].as_u64()
            >= Some(4)
    });
    assert_eq!([plain.posts().len(), slack.posts().len()], [5, 2]);
    for command in ["status --json", "events", "history --json", "validate --print", "plan"] {
        assert_no_marker(&project.run(command).never_says(&slack.url).printed());
    }
}

#[test]
fn a_webhook_that_fails_hangs_or_is_unknown_holds_no_deploy_up() {
    let local = Local::new(ARTIFACTS);
    let [busy, gone, silent] = [&[503, 429][..], &[404], &[0]].map(|it| Webhook::start(MARKER, it));
    let mut project = local.project("hello");
    project.set("notify", json!([busy.url, gone.url, silent.url, {"url": {"env": "UNSET"}}]));
    let deploy =
        project.deploy("v1").ok().says("$UNSET is not set").says("a webhook has not answered yet");
    assert_no_marker(&deploy.printed());
    assert!(silent.posts().len() < 2, "the command has ended within the first try");
    assert_eq!(busy.post(3), busy.post(1));
    assert_eq!(gone.posts().len(), 1, "a refusal is final");

    project.set("notify", format!("ftp://{MARKER}"));
    assert_no_marker(
        &project.run("deploy").exits(2).says("deploy.yml:").says("is not a URL").printed(),
    );
}

#[test]
fn a_group_is_one_post() {
    let local = Local::new(ARTIFACTS);
    let webhook = Webhook::start("", &[]);
    let members =
        ["web", "api"].map(|name| local.project(name).set("notify", &webhook.url).clone());
    let group = members[0].group("shop", &["web api", "api"]);
    group.run("group install --rev v1").ok();
    group.run("group install --rev v1").ok();
    group.run("group rollback").exits(1);
    assert_eq!(
        webhook.post(1)["message"],
        "deploy of group shop to rev=v1 on local by alice succeeded"
    );
    assert_eq!(webhook.post(2)["event"], "failed");
}
