//! Tests `logs`.

use cutover_testkit::{Local, MARKER, Signal, Value, assert_no_marker, json, until, until_eq};

use crate::ARTIFACTS;

#[test]
fn the_output_of_all_replicas_is_merged_by_time() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 2).deploy("v1").ok();
    let mut said = vec!["started v1".to_owned(); 2];
    until_eq(|| project.column("logs", "text"), said.clone());
    for number in 1..=6 {
        local.endpoint("hello").get(&format!("/say/line-{number}"));
        said.push(format!("line-{number}"));
        until_eq(|| project.column("logs", "text"), said.clone());
    }

    let mut last = project.column("logs --tail 1", "replica");
    last.sort_by_key(Value::to_string);
    assert_eq!(last, ["default.hello.web.v1.1", "default.hello.web.v1.2"]);
    assert!(project.column("logs --tail 1", "text").contains(&"line-6".into()));

    let plain = project.run("logs").ok();
    let named = |line: &String| line.contains("local") && line.contains("v1.");
    assert!(plain.lines().len() == 8 && plain.lines().iter().all(named), "{plain}");
}

#[test]
fn follow_goes_on_through_a_deploy_and_repeats_nothing() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let follow = project.start("logs --follow --json");
    follow.wait_for("started v1");

    project.deploy("v2").ok();
    follow.wait_for("started v2");
    local.endpoint("hello").get("/say/after");
    until("the last line is whole", || {
        follow.printed().contains("after") && follow.printed().ends_with('\n')
    });

    let lines = follow.end_with(Signal::INT).lines();
    let text = |line: &String| serde_json::from_str::<Value>(line).unwrap()["text"].take();
    assert_eq!(lines.iter().map(text).collect::<Vec<_>>(), ["started v1", "started v2", "after"]);
}

#[test]
fn output_outlasts_its_replicas_and_the_agent_until_the_service_is_deleted() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.write(".env", &format!("TOKEN={MARKER}"));
    project.set("env.file", ".env").deploy("v1").ok();
    let hello = local.endpoint("hello");
    hello.get(&format!("/say/{MARKER}"));
    project.var("NO_LISTEN", 1).var("EXIT_AFTER_MS", 0).deploy("bad").exits(1);
    local.kill_agent();
    hello.get("/say/with-no-agent");
    project.unset_var("NO_LISTEN").unset_var("EXIT_AFTER_MS").deploy("v2").ok();

    let texts = |flags: &str| project.column(&format!("logs {flags}"), "text");
    assert_eq!(texts("--revision v1"), ["started v1", "[secret]", "with-no-agent"]);
    assert_eq!(texts("--revision bad")[..2], ["started bad", "giving up, as told"]);
    assert_eq!(texts("--since 1h --grep '^started v\\d$'"), ["started v1", "started v2"]);
    assert_eq!(texts("--revision v1 --replica 1 --tail 1"), ["with-no-agent"]);
    project.run("logs --revision ba").ok().says("no line matched").says("its latest are ");
    project.run("logs helo").says("did you mean `hello`?");
    assert!(texts("--replica 2").is_empty() && texts("--since 2999-01-01T00:00:00Z").is_empty());
    project.run("logs --grep '('").exits(2).says("unclosed group");

    let folder = local.home().join("processes/logs/default.hello.web");
    let store = cutover_logs::Store::open(folder.clone());
    let query = cutover_logs::Query::default();
    let snapshot = store.snapshot(&query, &mut Default::default());
    let stored = cutover_logs::Search::new(vec![snapshot], query).flatten();
    assert_no_marker(&format!("{:?}", stored.collect::<Vec<_>>()));

    project.set("logs", "{keep: 1d, size: 10M}").deploy("v2").ok();
    assert_eq!(project.column("logs --grep 'started v2'", "text"), ["started v2"]);
    // With no filter, only the revision that runs and the one that has gone last.
    project.deploy("v3").ok();
    project.deploy("v4").ok();
    until_eq(|| project.column("logs", "text"), ["started v3", "started v4"]);
    assert_eq!(project.column("logs --since 1h --grep 'started v2'", "text"), ["started v2"]);
    project.run("delete --yes").ok();
    assert!(!folder.exists());
}

#[test]
fn the_lines_of_probes_are_shown_only_if_asked_for() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let lines =
        ["cutover-health", "curl"].map(|by| format!(r#""GET /health HTTP/1.1" 200 "{by}""#));
    for line in &lines {
        let mut connection = local.endpoint("hello").connect().unwrap();
        connection.request("POST", "/print", line.as_bytes()).unwrap();
    }
    until_eq(|| project.column("logs --grep GET --probes", "text"), lines.clone());
    assert_eq!(project.column("logs --grep GET", "text"), lines[1..]);
}

#[test]
fn a_flood_is_cut_with_a_note_and_keeps_its_last_lines() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let script = r#"echo waiting; until test -e "$1"; do sleep 0.05; done
        yes "$(printf %050000d 0)" | head -n 1500; echo the-end; exec sleep 600"#;
    let command = json!(["sh", project.write("flood.sh", script), project.path("begin")]);
    project.unset("proxy").unset("healthcheck").set("command", command).deploy("v1").ok();
    until_eq(|| project.column("logs", "text"), ["waiting"]);
    project.write("begin", "");
    until_eq(|| project.column("logs --grep the-end", "text"), ["the-end"]);
    project.run("logs --grep cutover").ok().says("lines are dropped here");
}

#[test]
fn a_replica_is_healed_while_another_container_floods() {
    let local = Local::new(ARTIFACTS);
    let (mut hello, mut noisy) = (local.project("hello"), local.project("noisy"));
    hello.deploy("v1").ok();
    let script = r#"until test -e "$1"; do sleep 0.05; done; exec yes "$(printf %01000d 0)""#;
    let command = json!(["sh", noisy.write("flood.sh", script), noisy.path("begin")]);
    noisy.unset("proxy").unset("healthcheck").set("command", command).deploy("v1").ok();
    noisy.write("begin", "");
    until("it floods", || !noisy.column("logs --grep dropped --tail 1", "text").is_empty());

    let endpoint = local.endpoint("hello");
    endpoint.get("/say/last-words");
    endpoint.try_get("/exit").ok();
    until_eq(|| hello.column("logs", "text"), ["started v1", "last-words", "started v1"]);
    until("it serves again", || endpoint.try_get("/").is_ok_and(|reply| reply.status == 200));
    noisy.run("delete --yes").ok();
}

#[test]
fn a_step_leaves_no_secret_that_only_the_cli_can_mask() {
    let local = Local::new(ARTIFACTS);
    let (mut web, mut api) = (local.project("web"), local.project("api"));
    let shop = web.group("shop", &["api", "web"]);
    api.set("env.secrets.KEY", format!("{{command: [echo, {MARKER}]}}"));
    let seen = web.write("seen", &format!("seen {MARKER}\n"));
    web.set("steps.before_deploy", json!([{"exec": ["cat", seen]}]));
    shop.run("group install").ok().says("seen [secret]");
    assert_no_marker(&web.run("logs").ok().says("started").printed());
}

#[test]
fn a_line_cannot_control_the_terminal() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let line = "\x1b[2J\x1b[31mred\x1b[0m\rover";
    local.endpoint("hello").connect().unwrap().request("POST", "/print", line.as_bytes()).unwrap();
    until_eq(|| project.column("logs --grep red", "text"), [line]);
    project.run("logs").ok().says("| red over\n");
}

#[test]
fn the_access_log_is_shown_and_followed_with_no_secret() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let hello = local.endpoint("hello");
    hello.get("/unlogged");
    project.run("logs --proxy").ok().says("`proxy.access_log: true`");

    project.write(".env", &format!("HOOK={MARKER}"));
    project.set("env.file", ".env").set("proxy.access_log", true).deploy("v2").ok();
    let id = hello.get("/first?token=1").header("x-request-id").to_owned();
    until_eq(|| project.column("logs --proxy", "id"), [id.as_str()]);
    hello.get(&format!("/hook/{MARKER}"));
    until_eq(|| project.column("logs --proxy --tail 1", "path"), ["/hook/[secret]"]);

    let follow = project.start("logs --proxy --follow");
    follow.wait_for("/hook/");
    hello.get("/last");
    until("the last line is whole", || {
        follow.printed().contains("/last") && follow.printed().ends_with('\n')
    });
    let lines = follow.end_with(Signal::INT).lines();
    let path = |line: &String| serde_json::from_str::<Value>(line).unwrap()["path"].take();
    assert_eq!(lines.iter().map(path).collect::<Vec<_>>(), ["/first", "/hook/[secret]", "/last"]);
}
