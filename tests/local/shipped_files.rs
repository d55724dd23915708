//! `files`: a process runs in a copy of a folder, one for each content.

use std::fs;
use std::path::PathBuf;

use cutover_testkit::{Local, Project, until_eq};

use crate::ARTIFACTS;

fn inside(project: &Project, script: &str) -> Vec<String> {
    project.run(&format!("exec -- sh -ec {script:?}")).ok().lines()
}

#[test]
fn each_content_has_a_copy_and_a_rollback_needs_no_files() {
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
    project.run("deploy --rev r").ok().says("shipping ./dist: ").says("ship ok: 4 file(s)");
    assert_eq!(site.version(), "v1");
    let first = PathBuf::from(&inside(&project, "pwd")[0]);
    project.sh(&format!("diff -r --no-dereference -x .git dist {first:?}")).ok();
    assert!(!first.starts_with(project.path("")) && !first.join(".git").exists());

    project.sh("touch dist/*").ok();
    project.run("deploy --rev r").ok().says("ship skipped").says("(no change)");

    project.write("dist/version", "v2");
    project.run("plan --rev r").ok().says("files: changed").says("ship what the host lacks");
    project.run("deploy --rev r").ok().says("ship ok: 4 file(s)").says("rev=r-2");
    assert_eq!(site.version(), "v2");
    assert_eq!(fs::read_to_string(first.join("version")).unwrap(), "v1");

    // What an app has made of its copy is no part of the next.
    fs::write(first.join("long"), "spoilt").unwrap();
    inside(&project, "echo spoilt >long; touch own");
    project.write("dist/version", "v3");
    project.run("deploy --rev v3").ok();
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
fn a_change_inside_a_file_sends_its_chunks_and_a_bad_cache_only_costs_bytes() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("files", "dist").sh("mkdir dist").ok();
    // Seeded, since about one file in a hundred has no segment that an edit leaves whole.
    let mut noise = vec![0; 5_000_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    fs::write(project.path("dist/noise"), noise).unwrap();
    let (mut edits, cache) = (0, local.home().join("processes/runtime/segments"));
    let mut deploy_an_edit = || {
        edits += 1;
        project.sh("sed -i '9000s/^/edit/' dist/noise; cp dist/noise dist/twin").ok();
        let deployed = project.run(&format!("deploy --rev v{edits}")).ok();
        project.sh(&format!("diff -r dist {:?}", inside(&project, "pwd")[0])).ok();
        deployed
    };
    let all = "ship ok: 1 file(s), 4.7";
    let sends_little = |printed: String| {
        let size =
            printed.split_once(" KiB sent").and_then(|(before, _)| before.rsplit(' ').next());
        assert!(size.is_some_and(|size| size.parse::<f64>().unwrap() < 100.0), "{printed}");
    };
    deploy_an_edit().says(all);
    sends_little(deploy_an_edit().printed());
    let open_to_others = format!("find {cache:?} -perm /077");
    assert_eq!(project.sh(&open_to_others).ok().stdout, "");

    // As after a power cut, on a bad disk, and after a clean-up by hand.
    let each = |script| project.sh(&format!("for file in {cache:?}/*/*; do {script}; done")).ok();
    each("truncate -s 100 $file");
    deploy_an_edit().says(all).never_says("shipping all of it");
    each(
        "[ $(wc -c <$file) -lt 99999 ] || printf spoilt | dd of=$file bs=1 seek=90000 conv=notrunc",
    );
    deploy_an_edit().says_in_order(&["is damaged", all]);
    sends_little(deploy_an_edit().printed());
    project.run("prune").ok();
    assert_eq!(fs::read_dir(&cache).unwrap().count(), 0);
    deploy_an_edit().says(all);
    fs::remove_dir_all(&cache).unwrap();
    deploy_an_edit().says(all);

    // Another service shares the cache, and keeps only its own part when the first is deleted.
    let mut other = local.project("other");
    other.set("files", "../hello/dist").deploy("v1").ok().says(" B sent");
    project.run("delete --yes").ok();
    assert_eq!(project.sh(&format!("ls {cache:?}")).ok().lines(), ["default.other.web"]);
    other.run("host reset --yes").ok();
    assert!(!cache.exists());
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
