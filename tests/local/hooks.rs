//! Tests the hooks around a deploy, on one host.

use std::fs;

use cutover_testkit::{Local, Project, Signal, json, until, until_eq};

use crate::ARTIFACTS;

/// A step that adds a line to the file `log`.
fn says(text: &str) -> String {
    format!("{{run: 'echo {text} >>log'}}")
}

/// What the steps have logged since the last call.
fn logged(project: &Project) -> Vec<String> {
    let text = fs::read_to_string(project.path("log")).unwrap_or_default();
    project.write("log", "");
    text.lines().map(str::to_owned).collect()
}

#[test]
fn hooks_run_in_order_and_a_host_that_is_done_gets_no_steps() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    for hook in ["before_deploy", "before_batch", "after_host", "after_deploy", "on_failure"] {
        project.set(&format!("steps.{hook}"), says(hook));
    }
    let host = "$CUTOVER_HOST $CUTOVER_ACTION $CUTOVER_PREVIOUS_REVISION/$CUTOVER_REVISION";
    project
        .set("steps.before_host", format!("{{run: 'echo {host} >>log', undo: 'echo undo >>log'}}"))
        .set("steps.after_batch", "{name: handler, run: 'echo handler >>log', when: changed}");

    let deployed = project.deploy("v1").ok().says("[local] handler: ok");
    let all = "before_deploy,before_batch,local deploy /v1,after_host,undo,handler,after_deploy";
    assert_eq!(logged(&project).join(","), all);
    let lines = deployed.lines();
    assert!(
        lines[0].starts_with("HOST") && lines[1].contains("v1") && lines[1].contains("changed")
    );
    assert_eq!(lines[2], "deployed default.hello.web rev=v1 on 1 host(s)");

    project.deploy("v1").ok().says("handler: skipped").says("unchanged");
    assert_eq!(logged(&project), ["before_deploy", "before_batch", "after_deploy"]);

    project.deploy("v2").ok();
    logged(&project);
    project.run("rollback").ok();
    assert_eq!(logged(&project), ["local rollback v2/v1", "after_host", "undo"]);
    project.run("restart").ok();
    let restart = ["before_batch", "local restart v1/v1-2", "after_host", "undo", "handler"];
    assert_eq!(logged(&project), restart);
}

#[test]
fn a_failing_step_fails_its_host_batch_or_deploy() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    // With no revision kept, only the agent's memory of what it replaced can bring v1 back.
    project.set("rollout.keep", 0).deploy("v1").ok();
    project.set("steps.on_failure", says("\"$CUTOVER_ERROR\""));
    let check = "{name: check, run: 'test $CUTOVER_ACTION = rollback || { echo boom; exit 3; }', \
                 undo: 'echo undo $CUTOVER_ACTION >>log'}";

    for hook in ["before_deploy", "before_batch", "before_host", "after_host", "after_batch"] {
        let key = format!("steps.{hook}");
        let error = project.set(&key, check).var("VERSION", "v2").run("deploy --rev v2 --json");
        let error = error.error(1, "step_failed");
        assert_eq!(error["details"], json!(["boom"]), "{hook}");
        assert_eq!(error["report"][0]["revision"], "v1", "{hook}");
        assert_eq!(local.endpoint("hello").version(), "v1", "{hook}");
        let log = logged(&project);
        assert!(log.contains(&"undo deploy".into()), "{hook}: {log:?}");
        let told = log.iter().filter(|line| line.contains("`check` failed: exited with code 3"));
        assert_eq!(told.count(), 1, "{hook}: {log:?}");
        project.unset(&key);
    }

    project.set("steps.after_deploy", check).deploy("v2").exits(5).says("is live on all hosts");
    assert_eq!(local.running("hello"), ["v2"], "a later step waits until the old replica is gone");
    assert_eq!(logged(&project), ["undo deploy"]);

    project.set("steps.after_deploy", "{run: 'echo handler >>log', when: changed}");
    project.deploy("v2").ok();
    project.deploy("v2").ok();
    assert_eq!(logged(&project), ["handler"], "it is owed once, since it has not passed for v2");
}

#[test]
fn a_first_deploy_that_fails_after_its_commit_leaves_nothing() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("steps.after_batch", "{run: 'false'}").deploy("v1").exits(1).says("rolled back");
    assert!(local.running("hello").is_empty());
    project.set("rollout.on_failure", "stop").deploy("v1").exits(5);
    assert_eq!(local.running("hello"), ["v1"]);
}

#[test]
fn output_is_registered_as_text_and_retries_and_timeouts_hold() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let text = "a b; $(touch hacked) `id` \"q\"";
    project.write("text", text);
    let url = format!("http://{}/env/VERSION", local.listen());
    project.set("env.secrets.TOKEN", "{env: TOKEN}").env("TOKEN", "marker-value");
    project.set(
        "steps.before_host",
        "[{run: cat text, register: FOUND, undo: 'echo \"undo $FOUND\" >>log'}, \
          {run: 'echo try >>log; test $(grep -c try log) = 3', retries: 2, delay: 0}, \
          {run: 'echo $TOKEN'}]",
    );
    project.set(
        "steps.after_host",
        format!(
            "[{{wait_for: '{}'}}, \
              {{http: {{url: '{url}', headers: {{Host: hello.test}}}}, register: LIVE}}, \
              {{exec: [sh, -c, 'echo \"$LIVE $VERSION $FOUND\" >>log']}}]",
            local.listen()
        ),
    );
    project.deploy("v1").ok().says("| [secret]").never_says("marker-value").never_says("hacked");
    assert_eq!(
        logged(&project),
        ["try", "try", "try", &format!("v1 v1 {text}"), &format!("undo {text}")]
    );
    assert!(!project.path("hacked").exists());

    let quick = (1..=8).map(|n| format!("{{exec: [echo, '{n}'], register: R{n}}}, "));
    let last = "{run: 'echo $R1$R2$R3$R4$R5$R6$R7$R8 >>log; echo hidden; exit 1', register: LAST}";
    project
        .unset("steps")
        .set("steps.before_deploy", format!("[{}{last}]", quick.collect::<String>()));
    project.deploy("v2").exits(1).never_says("hidden");
    assert_eq!(logged(&project), ["12345678"]);

    for action in ["run: sleep 600", "exec: [sleep, '600']", "wait_for: /no/such/file"] {
        project.set("steps.before_deploy", format!("{{{action}, timeout: 200ms}}"));
        project.deploy("v2").exits(1).says("200ms");
    }
    assert_eq!(local.running("hello"), ["v1"]);
}

#[test]
fn abort_ends_a_migration_whether_its_command_waits_or_has_gone() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    // It exits with 0 when it is stopped, which must not pass for a success.
    let script = r#"trap "exit 0" TERM; echo ran >>log; echo working; sleep 600 & wait"#;
    let step = json!({"name": "migrate", "exec": ["sh", "-c", script], "retries": 3});
    project.set("steps.before_deploy", step);
    for is_killed in [false, true] {
        let deploy = project.start_deploy("v2");
        deploy.wait_for("migrate: | working");
        if is_killed {
            deploy.signal(Signal::KILL);
        }
        project.run("scale --replicas 2").exits(3).says("`cutover abort`");
        project.run("abort").ok().says("ended the step `migrate`").says("half done");
        let ended = deploy.finish();
        if !is_killed {
            ended.exits(1).says("was aborted by");
        }
        assert_eq!(logged(&project), ["ran"]);
        assert_eq!(local.running("hello"), ["v1"]);
    }
    project.run("history").ok().says("ended the step `migrate`");
    project.run("scale --replicas 2").ok();
}

#[test]
fn a_migration_outlives_its_command_and_its_agent_and_runs_once() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let busy = project.write("busy", "");
    let script =
        "echo migrating $VERSION >>log; echo working; while [ -e busy ]; do sleep 0.05; done";
    project.set("steps.before_deploy", format!("{{name: migrate, exec: [sh, -c, '{script}']}}"));

    let deploy = project.start_deploy("v2");
    deploy.wait_for("[local] migrate: | working");
    deploy.end_with(Signal::KILL);
    local.kill_agent();
    project.run("deploy --rev other").exits(3).says("locked by the step `migrate` of rev=v2");
    project.run("scale --replicas 2").exits(3);
    project.run("status").ok().says("locked by the step `migrate`").says("`cutover abort ");

    let rerun = project.start_deploy("v2");
    rerun.wait_for("attached");
    assert_eq!(local.running("hello"), ["v1"]);
    fs::remove_file(busy).unwrap();
    rerun.finish().ok().says("it ran for this revision");
    assert_eq!(logged(&project), ["migrating v2"]);

    project.run("rollback").ok().says("migrations were not undone");
    assert!(logged(&project).is_empty());
    project.deploy("v2").ok();
    assert_eq!(logged(&project), ["migrating v2"], "a rollback ends the record");
    project.run("events").ok().says("`migrate` succeeded");

    project.set("steps.before_deploy", "{exec: [sh, -c, 'echo no such table; exit 9']}");
    project.deploy("v3").exits(1).says("exited with code 9").says("no such table");
    project.deploy("v3").exits(1).says("started");
    assert_eq!(local.running("hello"), ["v2"]);
}

#[test]
fn an_undo_runs_when_the_command_is_killed_and_one_that_fails_is_shown() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let step = "{name: take out, run: 'touch out; echo is out; sleep $(cat nap)', undo: 'test ! -e stuck && rm -f out'}";
    project.set("steps.before_host", step).write("nap", "600");

    let deploy = project.start_deploy("v2");
    deploy.wait_for("| is out");
    project.run("status").ok().says("local of default.hello.web is still out");
    deploy.end_with(Signal::KILL);
    until("the undo has run", || !project.path("out").exists());
    until_eq(|| project.run("status --check").code, Some(0));

    project.write("nap", "0");
    let stuck = project.write("stuck", "");
    project.deploy("v2").exits(1).says("the undo of step `take out` failed");
    project.run("status --check").exits(1).says("is still out");
    fs::remove_file(stuck).unwrap();
    project.deploy("v2").ok().says("which an earlier command left");
    project.run("status --check").ok();

    project.set("steps.before_host", "{run: 'true', undo: mistyped}").deploy("v3").exits(1);
    project
        .set("steps.before_host", "{run: 'true', undo: 'true'}")
        .deploy("v3")
        .ok()
        .says("failed again");
    project.run("status --check").ok();
}

#[test]
fn the_readiness_url_fails_for_a_hosts_turn_while_requests_are_served() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let endpoint = local.endpoint("hello");
    let nameless = endpoint.clone().named("10.0.0.1");
    let readiness = || {
        [
            endpoint.get("/.cutover/ready").status,
            nameless.get("/.cutover/ready/default.hello.web").status,
        ]
    };
    assert_eq!(readiness(), [200; 2]);
    assert_eq!(nameless.get("/.cutover/ready/default.other.web").status, 404);

    let deploy = project.set("load_balancer.probe", "30m").start_deploy("v2");
    deploy.wait_for("readiness URL: failing");
    assert_eq!((readiness(), endpoint.version()), ([503; 2], "v1".into()));
    project.run("status").ok().says("out of its balancer");
    deploy.end_with(Signal::KILL);
    until_eq(readiness, [200; 2]);

    project.set("load_balancer.probe", "10ms").deploy("v2").ok().says_in_order(&[
        "readiness URL: failing",
        "proxy-swap ok",
        "readiness URL: passing again",
    ]);
    assert_eq!(readiness(), [200; 2]);
    project.run("scale --replicas 0").ok();
    assert_eq!(readiness(), [503; 2]);
}

#[test]
fn a_hold_migrates_and_its_promotion_takes_the_other_steps() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    for hook in ["before_deploy", "before_host", "after_deploy"] {
        project.set(&format!("steps.{hook}"), says(hook));
    }
    project.var("VERSION", "v2").run("deploy --rev v2 --hold").ok().says("preview token");
    assert_eq!(logged(&project), ["before_deploy"]);
    project.run("promote").ok();
    assert_eq!(logged(&project), ["before_host", "after_deploy"]);
    assert_eq!(local.endpoint("hello").version(), "v2");
}

#[test]
fn a_member_with_steps_goes_back_when_a_later_member_fails() {
    let local = Local::new(ARTIFACTS);
    let [mut api, mut web] = ["api", "web"].map(|name| local.project(name));
    let group = api.group("shop", &["api", "web api"]);
    api.set("steps.before_deploy", "{name: migrate, exec: [sh, -c, 'echo migrate >>log']}");
    api.set("steps.after_host", says("$CUTOVER_ACTION")).var("VERSION", "v1");
    group.run("group install --rev v1").ok().says("api: migrate: ok").says("applied [api, web]");
    assert_eq!(logged(&api), ["migrate", "deploy"]);

    api.var("VERSION", "v2");
    web.var("EXIT_AFTER_MS", 0).var("NO_LISTEN", 1);
    group
        .run("group install --rev v2")
        .exits(1)
        .says("migrations were not undone")
        .says("rolled back [api]");
    assert_eq!(logged(&api), ["migrate", "deploy", "rollback"]);
    assert_eq!(local.endpoint("api").version(), "v1");

    web.unset_var("EXIT_AFTER_MS").unset_var("NO_LISTEN");
    api.set("rollout.max_fail_hosts", 1).set("steps.before_host", "{run: 'false'}");
    group.run("group install --rev v2").exits(1).says("failed [api] skipped [web]");
    api.unset("rollout").unset("steps.before_host");
    logged(&api);

    group.run("group install --rev v3").ok();
    group.run("group rollback").ok();
    assert_eq!(logged(&api), ["migrate", "deploy", "rollback"]);
    assert_eq!(local.endpoint("api").version(), "v1");
}
