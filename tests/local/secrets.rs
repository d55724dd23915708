//! Secrets reach the app, and nothing else.

use std::fs;

use cutover_testkit::{Local, MARKER, Outcome, Project, assert_no_marker, until, until_eq};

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
    for command in [
        "rollback --to-revision v1 --old-secrets",
        "validate",
        "status",
        "history",
        "logs",
        "prune",
    ] {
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

#[test]
fn a_process_finds_its_secret_files_for_as_long_as_it_lives() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.write("key.pem", "one\ntwo\n");
    let files = "{TOKEN: {env: TOKEN}, KEY: {file: key.pem}, WORD: {command: [echo, word]}}";
    project.set("env.secret_files", files).env("TOKEN", MARKER);
    project.set("steps.before_deploy", "[{exec: [sh, -c, 'cp $WORD_FILE step-saw']}]");
    assert_no_marker(&project.deploy("v1").ok().printed());

    let variable = |name: &str| local.endpoint("hello").get(&format!("/env/{name}"));
    let read = |name: &str| fs::read_to_string(variable(&format!("{name}_FILE")).text()).unwrap();
    assert_eq!(["TOKEN", "KEY", "WORD"].map(read), [MARKER, "one\ntwo\n", "word"]);
    assert_eq!(variable("TOKEN").status, 404);
    assert_eq!(fs::read_to_string(project.path("step-saw")).unwrap(), "word");
    for command in ["exec", "run"] {
        assert_eq!(
            project.run(&format!("{command} -- sh -c 'cat $TOKEN_FILE'")).ok().stdout,
            MARKER
        );
    }

    project.env("TOKEN", "rotated-value").unset("steps");
    project.run("plan").ok().says("env.secret_files.TOKEN: changed").never_says("rotated");
    project.deploy("v2").ok();
    let modes = || project.sh("find \"$CUTOVER_HOME\" -name TOKEN -printf '%m\\n' || true").lines();
    until_eq(modes, ["400"]);
    assert_eq!(read("TOKEN"), "rotated-value");
    project.run("rollback --old-secrets").ok().says("differ from the current ones: TOKEN");
    assert_eq!(read("TOKEN"), MARKER);
    project.run("delete --yes").ok();
    assert!(modes().is_empty());
}

#[test]
fn a_steps_output_is_masked_in_every_command_with_the_secrets_of_all_revisions_and_members() {
    let local = Local::new(ARTIFACTS);
    let (mut web, mut api) = (local.project("web"), local.project("api"));
    let shop = web.group("shop", &["api", "web"]);
    api.set("env.secrets.KEY", format!("{{command: [echo, {MARKER}-api]}}"));
    web.set("env.secrets.URL", "{command: [cat, url]}");
    web.set("steps.after_host", "[{run: 'cat seen', undo: 'cat seen >&2'}]");
    let mut seen = format!("seen {MARKER}-api");
    let mut rotate = |web: &mut Project, number: u32| {
        web.write("url", &format!("postgres://app:{MARKER}%40{number}@db/shop"));
        seen += &format!(" {MARKER}@{number}");
        web.var("VERSION", number).write("seen", &seen);
    };
    let is_masked = |outcome: Outcome| assert_no_marker(&outcome.says("seen [secret]").printed());

    rotate(&mut web, 1);
    is_masked(shop.run("group install").ok());
    rotate(&mut web, 2);
    is_masked(web.run("deploy").ok());
    web.sh("rm url").ok();
    is_masked(web.run("restart --json").ok());
    is_masked(web.run("rollback --old-secrets").ok());
    rotate(&mut web, 3);
    web.run("deploy --hold").ok();
    is_masked(web.run("promote").ok());
    is_masked(shop.run("group rollback --old-secrets").ok());

    web.set("steps.after_host", "[{run: 'cat seen; false'}]");
    is_masked(web.run("restart --json").exits(1));
    for command in ["history --json", "events --json", "status --json"] {
        assert_no_marker(&web.run(command).printed());
    }
}

#[test]
fn a_registered_value_is_whole_for_later_steps_and_undos_and_is_never_shown() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("env.secrets.TOKEN", "{env: TOKEN}").env("TOKEN", MARKER);
    let find =
        "{exec: [sh, -c, 'echo dump_${TOKEN}_42'], register: DUMP, undo: 'echo $DUMP >undone'}";
    project.set("steps.before_deploy", format!("[{find}, {{run: 'echo $DUMP | tee got'}}]"));
    // The second deploy takes the output from the migration's record.
    for _ in 0..2 {
        assert_no_marker(&project.deploy("v1").ok().says("dump_[secret]_42").printed());
        let whole = format!("dump_{MARKER}_42");
        assert_eq!(project.sh("cat got undone; rm got undone").ok().lines(), [whole.as_str(); 2]);
    }
}
