//! A secret reaches the container as it was, and no file for git. `Folder::import` checks the latter.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::folder::{Folder, run};

#[test]
fn values_that_are_spelt_out_or_come_from_outside_are_kept_apart() {
    let folder = Folder::compose(
        "services:
  w:
    build: {context: ., args: [NPM_TOKEN=hunter2-arg, 'OTHER=${PLAIN}']}
    stop_signal: ${DB_PASSWORD}
    environment:
      - DB_PASSWORD=hunter2-spelt
      - URL=postgres://app:hunter2-url@db/app
      - INNOCENT=${PLAIN}
      - DEFAULTED=${API_TOKEN:-hunter2-default}
      - LIVE=${FROM_SHELL}
      - PLAIN
    labels: {hunter2=slip: x}
    secrets: [token, {source: spelt, target: other}]
secrets:
  token: {file: token.txt}
  spelt: {environment: PLAIN}",
    );
    let folder = folder.with(".env", "PLAIN=hunter2-env\nDB_PASSWORD=hunter2-db");
    let folder = folder.with("Dockerfile", "FROM a").with_variable("FROM_SHELL", "hunter2-shell");
    let folder = folder.with("token.txt", "hunter2-token");
    let outcome = folder.import_in_part();
    let url = "postgres://app:hunter2-url@db/app";
    assert_eq!(
        Vec::from_iter(outcome.env("w").values()),
        ["hunter2-spelt", "hunter2-default", "hunter2-env", "$FROM_SHELL", "hunter2-env", url]
    );
    outcome.says("token: {file: ../token.txt}").says("other: {file: secrets/PLAIN}");
    outcome.says("==> deploy/secrets/.gitignore\n*\n");
    let mode = fs::metadata(folder.path("deploy/secrets/URL")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn a_command_gets_its_secrets_as_the_same_words() {
    let awkward = "hunter2 $(x) `y` \\ *";
    for (command, printed) in [
        (r#"[printf, "%s|", "a b", "", "x${PW}y", $N]"#, format!("a b||x{awkward}y|5|")),
        (
            r#"printf '%s|' --password hunter2 --token=hunter2x"#,
            "--password|hunter2|--token=hunter2x|".into(),
        ),
        (
            r#"[sh, -c, "printf '%s|' $PW \"a $PW\" 'b $PW'"]"#,
            format!("{awkward}|a {awkward}|b {awkward}|"),
        ),
        (
            r#"[sh, -c, "printf '%s|' --pass 'hunter2 x'; printf end"]"#,
            "--pass|hunter2 x|end".into(),
        ),
        (
            r#"[printf, "%s", "Authorization: Bearer hunter2"]"#,
            "Authorization: Bearer hunter2".into(),
        ),
    ] {
        let file = format!(
            "services:\n  w:\n    image: a\n    environment: [PW=other]\n    command: {command}"
        );
        let folder = Folder::compose(&file).with(".env", &format!("N=5\nPW='{awkward}'"));
        let outcome = folder.import();
        let words = &outcome.service("w").template.command;
        assert_eq!(run(words, &folder.path(""), &outcome.env("w")), printed, "{words:?}");
        assert_eq!(outcome.env("w")["PW"], "other");
    }
}
