//! Secrets reach the app, and nothing else.

use std::fs;

use cutover_testkit::{Local, MARKER, assert_no_marker, until};

use crate::ARTIFACTS;

#[test]
fn each_source_is_fetched_once_and_before_any_change() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.write("token.txt", "from-a-file\n");
    project.write("fetch.sh", "echo run >>runs; echo from-a-command");
    project.set(
        "env.secrets",
        "{A: {env: SOURCE}, B: {file: token.txt}, C: {command: [sh, fetch.sh]}}",
    );
    project.env("SOURCE", "from-a-variable").set("replicas", 3).deploy("v1").ok();

    let values =
        ["A", "B", "C"].map(|name| local.endpoint("hello").get(&format!("/env/{name}")).text());
    assert_eq!(values, ["from-a-variable", "from-a-file", "from-a-command"]);
    assert_eq!(
        local.endpoint("hello").get("/env/SOURCE").status,
        404,
        "the shell's variables stay out"
    );
    assert_eq!(fs::read_to_string(project.path("runs")).unwrap(), "run\n");

    project.write("fetch.sh", "exit 1");
    let failed = project.run("deploy --rev v2 --json").never_says("run ok");
    assert_eq!(failed.json()["error"]["code"], "secret_unavailable", "{failed}");
    assert_eq!(project.column("history", "revision"), ["v1"]);
}

#[test]
fn a_secret_is_in_no_output_or_process_list_even_where_the_app_prints_it() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.write(".env", &format!("FROM_FILE={MARKER}-file\n"));
    project.set("env.file", ".env").set("env.secrets.TOKEN", "{env: TOKEN}").env("TOKEN", MARKER);
    project.var("PRINT_ENV", 1);

    assert_no_marker(&project.deploy("v1").ok().printed());
    assert_eq!(local.endpoint("hello").get("/env/TOKEN").text(), MARKER);
    assert_no_marker(&project.sh("ps -Awwo args").ok().stdout);
    until("the app's environment is in its log", || project.run("logs").stdout.contains("TOKEN="));

    let mut broken = project.clone();
    broken.set("command", "[sh, -c, 'echo \"with $TOKEN and $FROM_FILE\"; exit 7']");
    assert_no_marker(&broken.deploy("v2").exits(1).says("with ").printed());
    assert_no_marker(&broken.run("deploy --json").exits(1).printed());

    assert_no_marker(&project.env("TOKEN", "rotated-value").deploy("v3").ok().printed());
    for command in ["rollback --to-revision v1", "validate", "status", "history", "logs", "prune"] {
        assert_no_marker(&project.run(command).ok().printed());
        assert_no_marker(&project.run(&format!("{command} --json")).ok().printed());
    }

    let open_to_others =
        "find \"$CUTOVER_HOME\" -type f -perm -004 -exec grep -lf .marker {} + || true";
    project.write(".marker", MARKER);
    assert_eq!(project.sh(open_to_others).stdout, "");
}

#[test]
fn an_error_in_the_env_file_does_not_quote_it() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.write(".env", &format!("GOOD=1\n{MARKER}\nOPEN=\"{MARKER}\n"));
    project.set("env.file", ".env");
    assert_no_marker(&project.run("validate").exits(2).says(".env:2").printed());
    assert_no_marker(&project.run("deploy --json").exits(2).printed());
}
