//! Tests `logs`.

use cutover_testkit::{Local, MARKER, Signal, Value, until, until_eq};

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
