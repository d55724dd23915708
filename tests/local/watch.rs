//! Tests `status --watch`.

use cutover_testkit::{Local, Value, until};

use crate::ARTIFACTS;

#[test]
fn it_follows_a_rollout_on_a_terminal_in_plain_lines_and_as_json() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let terminal = project.env("TERM", "xterm").start_on_terminal("status --watch", 24, 100);
    let (plain, json) = (project.start("status --watch"), project.start("status --watch --json"));
    plain.wait_for("default.hello.web  not deployed");
    project.set("replicas", 2).deploy("v1").ok();
    terminal.wait_for("default.hello.web  healthy  2/2 ready  rev=v1");

    let gate = project.write("unready", "");
    let deploy = project.var("UNREADY_WHILE", gate.display()).start_deploy("v2");
    terminal.wait_for("v1 ✓✓  v2 ……  on local");
    plain.wait_for("changing  2/2 ready  rev=v1, v2  (deploy of v2 by alice)");
    std::fs::remove_file(gate).unwrap();
    deploy.finish().ok();
    terminal.wait_for("healthy  2/2 ready  rev=v2");
    until("JSON tells of it", || {
        let last = json.printed().lines().last().and_then(|line| line.parse::<Value>().ok());
        last.is_some_and(|it| it["services"][0]["revision"] == "v2")
    });
    assert!(!plain.printed().contains('\x1b'));
    project.run("status --watch --check").exits(2);
}
