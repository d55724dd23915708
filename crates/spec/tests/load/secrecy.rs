//! However a file is broken, no problem repeats what may be a secret.

use crate::folder::Folder;

const MARKER: &str = "hunter2";

#[track_caller]
fn assert_silent(folder: &Folder) {
    let problems = folder.problems();
    let all = format!("{}{problems:?}{}", folder.messages(), serde_json::json!(problems));
    assert!(!all.contains(MARKER), "{}", folder.messages());
}

#[test]
fn an_env_file_is_never_quoted_wherever_it_is_named() {
    for text in [
        "A='hunter2",
        "A=\"a\"hunter2",
        "A=a\nhunter2\nhunter2+b==",
        "A=a\nhunter2=\nhunter2=",
        "A=`hunter2`\nB=hunter2: b",
        "a=hunter2: b\nc",
    ] {
        assert_silent(&Folder::container("env: {file: .env}").with(".env", text));
        assert_silent(&Folder::container("ssh: .env").with(".env", text));
        assert_silent(&Folder::new(text));
    }
}

#[test]
fn lines_under_env_are_not_shown() {
    for more in [
        "env:\n  vars:\n    1A: hunter2",
        "env:\n  vars:\n    A: hunter2\n    A: hunter2",
        "env:\n  vars:\n    A: hunter2: b",
        "env:\n  vars:\n\tA: hunter2",
        "env:\n  vars:\n    A: \"hunter2",
        "env:\n  vars:\n    A: *hunter2",
        "env:\n  vars:\n    A: !hunter2",
        "env:\n  vars:\n  - A=hunter2",
        "env:\n- A=hunter2: [",
        "env:\n# note\n\n  A: hunter2",
        "env:\n  vars:\nPASSWORD: hunter2",
        "env: {vars: {A=hunter2}}",
        "env: {vars: {\na: [hunter2]}}",
        "env: {secrets: {A: hunter2}}",
        "env: {secrets: {A: {value: hunter2}}}",
        "env: {secrets: {A: {env: hunter2!}}}",
        "env: {secrets: {A: {command: echo 'hunter2}}}",
        "'env': hunter2",
        "environment: {A: hunter2}",
        "stop:\n  env: {A: hunter2}",
        "x-a: &a\n  1A: hunter2\nenv: {vars: *a}",
        "healthcheck:\n  headers:\n    Authorization: hunter2é",
    ] {
        assert_silent(&Folder::container(more));
    }
    assert_silent(&Folder::new(r#"{"version": 1, "env": {"vars": {"A": "hunter2"}}}"#));
}
