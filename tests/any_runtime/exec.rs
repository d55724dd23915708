//! `exec` and `run`

use std::fs;

use cutover_testkit::{Project, Signal, until_eq};

/// Deploys `v1` and then `v2`, and leaves a file that says neither.
pub fn deploy(project: &mut Project) {
    project.set("replicas", 2).set("env.secrets.TOKEN", "{env: TOKEN}").env("TOKEN", "a-secret");
    project.deploy("v1").ok();
    project.deploy("v2").ok();
    project.var("VERSION", "undeployed");
}

/// `verb` is `exec` or `run`.
pub fn streams_and_the_exit_code_pass_unchanged(project: &Project, verb: &str) {
    let script = "sh -c 'echo $VERSION $TOKEN; echo oh >&2; exit 42'";
    let ended = project.run(&format!("{verb} -- {script}")).exits(42);
    assert_eq!((ended.stdout.as_str(), ended.stderr.as_str()), ("v2 a-secret\n", "oh\n"));
    let data = project.run(&format!("{verb} --json -- {script}")).exits(42).json()["data"].take();
    assert_eq!((&data["exit_code"], &data["stderr"]), (&42.into(), &"oh\n".into()), "{data}");

    let bytes: Vec<u8> = (0..3_000_000_u32).map(|index| (index ^ (index >> 9)) as u8).collect();
    fs::write(project.path("in"), &bytes).unwrap();
    project.sh(&format!("\"$CUTOVER\" {verb} -- cat <in >out")).ok();
    let echoed = fs::read(project.path("out")).unwrap();
    assert!(echoed == bytes, "{verb} returned {} of {} bytes", echoed.len(), bytes.len());

    project.run(&format!("{verb} -- sh -c 'test -t 1'")).exits(1);
    project.run(&format!("{verb} -t -- sh -c 'test -t 1'")).ok();
    let absent = project.run(&format!("{verb} -- no-such-program")).says("no-such-program");
    assert_ne!(absent.code, Some(0), "{absent}");
}

pub fn a_terminal_carries_keys_and_follows_its_size(project: &Project, verb: &str) {
    let script = r#"trap "exit 5" INT; read name; echo "hello $name"; while :; do stty size; sleep 0.1; done"#;
    let mut terminal = project.start_on_terminal(&format!("{verb} -- sh -c '{script}'"), 31, 97);
    until_eq(|| terminal.is_raw(), true);
    terminal.press("alice\r");
    terminal.wait_for("hello alice");
    terminal.wait_for("31 97");
    terminal.resize(43, 132);
    terminal.wait_for("43 132");
    terminal.press("\x03");
    assert_eq!(terminal.exit_code(), Some(5), "Ctrl-C is for the command");
    assert!(!terminal.is_raw());

    let mut plain = project.start_on_terminal(&format!("{verb} -T -- sh -c 'test -t 1'"), 24, 80);
    assert_eq!(plain.exit_code(), Some(1));
}

/// `copies` counts the service's copies, replicas included.
pub fn a_one_off_copy_ends_with_its_cli(project: &Project, app: &str, copies: impl Fn() -> usize) {
    until_eq(&copies, 2);
    for signal in [Signal::KILL, Signal::TERM] {
        let run = project.start(&format!("run -- sh -c 'NO_LISTEN=1 exec {app}'"));
        run.wait_for("started v2");
        assert_eq!(copies(), 3);
        project.run("status --check").ok().says("live=2/2");
        run.end_with(signal);
        until_eq(&copies, 2);
    }
}
