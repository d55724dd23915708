//! `files`: a process runs in a copy of a folder, one for each content.

use std::fs;
use std::path::PathBuf;

use cutover_testkit::{Local, Project, until_eq};

use crate::ARTIFACTS;

fn inside(project: &Project, script: &str) -> Vec<String> {
    project.run(&format!("exec -- sh -ec {script:?}")).ok().lines()
}

#[test]
fn only_changed_files_are_sent_and_a_rollback_needs_none_of_them() {
    let local = Local::new(ARTIFACTS);
    let (mut project, site) = (local.project("hello"), local.endpoint("hello"));
    project.set("files", "./dist").set("command", "./start").set("rollout.keep", 1);
    project.run("deploy").exits(2).says("`files` names no folder");
    project.sh("mkdir dist").ok();
    project.run("deploy --json").says("it is empty").error(1, "files_unavailable");

    let start = format!("#!/bin/sh\nVERSION=$(cat version) exec {:?}\n", ARTIFACTS.app());
    project.write("dist/start", &start);
    project.write("dist/version", "v1");
    project.write("dist/a b/$(c)", "");
    project.write("dist/.git/config", "not for hosts");
    project.sh("cd dist; chmod +x start; mkdir hollow; ln -s version link; seq 500000 >long").ok();
    project.run("deploy --rev r").ok().says("ship ok: 4 of 4 file(s)");
    assert_eq!(site.version(), "v1");
    let first = PathBuf::from(&inside(&project, "pwd")[0]);
    project.sh(&format!("diff -r --no-dereference -x .git dist {first:?}")).ok();
    assert!(!first.starts_with(project.path("")) && !first.join(".git").exists());

    project.sh("touch dist/*").ok();
    project.run("deploy --rev r").ok().says("ship skipped").says("(no change)");

    project.write("dist/version", "v2");
    project.run("plan --rev r").ok().says("files: changed").says("ship what the host lacks");
    project.run("deploy --rev r").ok().says("ship ok: 1 of 4 file(s)").says("rev=r-2");
    assert_eq!(site.version(), "v2");
    assert_eq!(fs::read_to_string(first.join("version")).unwrap(), "v1");

    // What an app has made of its copy is no part of the next.
    fs::write(first.join("long"), "spoilt").unwrap();
    inside(&project, "echo spoilt >long; touch own");
    project.write("dist/version", "v3");
    project.run("deploy --rev v3").ok().says("ship ok: 2 of 4 file(s)");
    assert_eq!(inside(&project, "test ! -e own; tail -n 1 long"), ["500000"]);
    let copies = || {
        let entries = fs::read_dir(first.parent().unwrap()).into_iter().flatten().flatten();
        entries.filter(|entry| entry.path().is_dir()).count()
    };
    until_eq(|| (copies(), first.exists()), (2, false));

    project.sh("mkfifo dist/pipe").ok();
    project.run("deploy").exits(1).says("pipe is not a file, a folder or a link");
    project.sh("rm -r dist").ok();
    project.run("rollback").ok();
    assert_eq!(site.version(), "v2");
    project.run("delete --yes").ok();
    until_eq(copies, 0);
}

#[test]
fn a_file_of_secrets_is_shipped_only_where_files_lists_it() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.write("dist/page", "");
    project.write("dist/live.env", "A=1");
    project.write("dist/qa.env", "A=2");
    project.write("deploy.qa.yml", "env: {file: dist/qa.env}");
    project.set("files", "dist").set("env.file", "dist/live.env");
    project.deploy("v1").ok().says("left out of `files`: live.env, qa.env");
    assert_eq!(inside(&project, "ls"), ["page"]);
    project.set("files", "[dist, dist/live.env]").deploy("v2").ok();
    assert_eq!(inside(&project, "ls"), ["live.env", "page"]);
}
