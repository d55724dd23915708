//! What cannot be imported at all. Nothing is written then.

use std::fs;

use cutover_import::import;

use crate::folder::Folder;

#[test]
fn each_refusal_has_a_place_and_a_hint() {
    let deep = format!("services: {{w: {{image: '{}a{}'}}}}", "${A:-".repeat(40), "}".repeat(40));
    let many: String = (0..101).map(|n| format!("\n  s{n}: {{image: a}}")).collect();
    let files = [
        "",
        "- a",
        "services:\n  w:\n    environment: {PASSWORD: hunter2\n",
        "services:\n  w:\n    command: hunter2 ${",
        "services:\n  w:\n    command: run",
        "services:\n  w:\n    image: Not An Image",
        "services:\n  w:\n    build: nowhere",
        "services:\n  w: {image: a, env_file: bad.env}",
        "services:\n  w: {image: a, env_file: bomb.env}",
        "services:\n  a: {image: a, depends_on: [b]}\n  b: {image: b, depends_on: [a]}",
        "services:\n  a: {extends: b}\n  b: {extends: a}",
        "services:\n  a.b: {image: a}\n  A-B: {image: a}",
        "apiVersion: v1\nkind: Pod",
        "version: 2\nservice: a\nhosts: [local]",
        "service: a\n<% if x %>\nservers: [a]",
        &deep,
        &format!("services:{many}"),
    ];
    let bomb: String = (0..60).map(|n| format!("V{}=x$V{n}$V{n}\n", n + 1)).collect();
    let refusal = |text: &str| {
        let folder =
            Folder::compose(text).with("bad.env", "A=b\nhunter2/x\n").with("bomb.env", &bomb);
        let refusal = folder.refusal();
        assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 3);
        refusal
    };
    insta::assert_snapshot!(files.map(refusal).join("\n"));
}

#[test]
fn a_write_that_fails_half_way_leaves_nothing() {
    let folder = Folder::compose("services: {w: {image: a, environment: [PASSWORD=hunter2]}}");
    let files = import(&folder.request()).unwrap().files;
    let folder = folder.with("group.yml", "mine");
    assert!(files.write().is_err());
    assert_eq!(fs::read_to_string(folder.path("group.yml")).unwrap(), "mine");
    assert!(!folder.path("deploy").exists());
}
