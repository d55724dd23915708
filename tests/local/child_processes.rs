//! What cutover starts reads none of its caller's input, and ends with its purpose.

use std::fs;

use cutover_testkit::{Local, Project, Signal, json, until};

use crate::ARTIFACTS;

/// Hangs in a child, whose number it adds to the file `pids`.
fn hang(project: &Project) -> String {
    format!("/bin/sleep 600 & echo $! >>{}; wait", project.path("pids").display())
}

fn pids(project: &Project) -> Vec<String> {
    let text = fs::read_to_string(project.path("pids")).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

fn has_ended(project: &Project, pid: &str) -> bool {
    let state = project.sh(&format!("ps -o stat= -p {pid} || true")).ok().stdout;
    state.trim().is_empty() || state.contains('Z')
}

#[test]
fn a_loop_that_reads_its_input_gets_every_line() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("env.secrets.TOKEN", "{command: [sh, -c, 'cat >/dev/null; echo a-secret']}");
    project.set("steps.before_deploy", "{run: cat, delegate_to: local}");
    let script = r#"printf 'v1\nv2\n' | while read -r revision; do
        "$CUTOVER" deploy --rev "$revision" >&2; "$CUTOVER" status >&2; echo "$revision"
    done"#;
    assert_eq!(project.sh(script).ok().lines(), ["v1", "v2"]);
}

#[test]
fn checks_that_hang_are_ended_with_their_children_and_block_no_later_one() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let check = format!("test -e {} || exit 0; {}", project.path("jam").display(), hang(&project));
    let command = ["/bin/sh", "-c", check.as_str()];
    project.set(
        "healthcheck",
        json!({"command": command, "interval": "50ms", "probe_timeout": "300ms"}),
    );
    project.deploy("v1").ok();

    let jam = project.write("jam", "");
    until("five checks have hung", || pids(&project).len() >= 5);
    fs::remove_file(jam).unwrap();
    until("they have ended", || pids(&project).iter().all(|pid| has_ended(&project, pid)));
    until("it is healthy", || project.run("status --check").code == Some(0));
}

#[test]
fn a_secrets_command_ends_with_a_cli_that_is_killed() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    // The pause lets the CLI get past starting it.
    let script = "sleep 1; echo $$ >>pids; exec sleep 600";
    project.set("env.secrets.TOKEN", json!({"command": ["sh", "-c", script]}));
    let deploy = project.start_deploy("v1");
    until("it runs", || pids(&project).len() == 1);
    deploy.end_with(Signal::KILL);
    until("it has ended", || has_ended(&project, &pids(&project)[0]));
}
