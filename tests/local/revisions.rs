//! Tests that a revision named after a commit is exactly that commit.

use cutover_testkit::{Local, Project};

use crate::ARTIFACTS;

fn planned(project: &Project) -> String {
    project.run("plan --json").data()["revision"].as_str().unwrap().to_owned()
}

#[test]
fn an_uncommitted_change_that_can_reach_the_release_marks_it() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("files", "dist").set("env.file", "dist/.env");
    project.write("dist/page", "one");
    project.write("source", "one");
    project.write(".gitignore", "*.log\n");
    let head = project.commit();
    for harmless in ["notes", "dist/ignored.log", "dist/.env"] {
        project.write(harmless, "A=1");
    }
    assert_eq!(planned(&project), head);
    for change in ["echo two >source", "echo two >dist/new", "rm dist/page; touch dist/ignored.log"]
    {
        project.sh(change).ok();
        assert_eq!(planned(&project), format!("{head}-dirty"), "{change}");
        project.sh("git checkout -q .; rm -f dist/new").ok();
    }

    // No host can see the code of a process that runs in the checkout.
    let head = project.unset("files").commit();
    project.write("source", "two");
    project.run("deploy").ok().says(&format!("rev={head}-dirty-"));
    project.run("deploy").ok().says("(no change)");
    project.write("source", "three");
    project.run("deploy").ok().never_says("(no change)");
}

#[test]
fn with_git_if_changed_new_code_is_named_after_its_commit_and_the_same_code_keeps_its_name() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("files", "dist").set("revision", "git_if_changed");
    project.write("dist/page", "one");
    let first = project.commit();
    project.run("deploy").ok().says(&format!("rev={first} on"));

    project.write("notes", "not shipped");
    project.commit();
    assert_eq!(planned(&project), first);
    project.run("deploy").ok().says(&format!("rev={first} on")).says("(no change)");

    project.write("dist/page", "two");
    let third = project.commit();
    project.run("deploy").ok().says(&format!("rev={third} on"));
    project.run("deploy --rev chosen").ok().says("rev=chosen on");
}

#[test]
fn a_checkout_that_git_cannot_read_is_an_error() {
    let local = Local::new(ARTIFACTS);
    let project = local.project("hello");
    project.sh("git init -q").ok();
    project.run("plan").ok();
    project.commit();

    let mut foreign = project.clone();
    foreign.env("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1");
    foreign.run("deploy").exits(2).says("git config --global --add safe.directory");
    foreign.group("shop", &["hello"]).run("group install").exits(2).says("safe.directory");
    project.clone().env("PATH", "/nowhere").run("deploy").exits(2).says("install git");
    project.sh("rm .git/HEAD").ok();
    project.run("deploy").exits(2).says("until `git status` works").says("`--rev`");
    project.run("plan --rev named").ok();
    assert!(local.running("hello").is_empty());
}

#[test]
fn a_checkout_that_is_behind_the_live_revision_says_so() {
    let local = Local::new(ARTIFACTS);
    let project = local.project("hello");
    let shop = project.group("shop", &["hello"]);
    let old = project.commit();
    project.run("deploy").ok();
    let new = project.commit();
    project.run("deploy").ok().never_says("warning");

    project.sh(&format!("git checkout -q {old}")).ok();
    let warning = format!("runs rev={new}, which has 1 commit(s) that this checkout lacks");
    project.run("plan").ok().says(&warning);
    shop.run("group install").ok().says(&warning);
    project.run("deploy --rev 0123abc").ok().never_says("warning");
    project.run("deploy").ok().says("rev=0123abc, which is not a commit of this checkout");
}

#[test]
fn only_a_suffix_on_a_name_that_was_chosen_gets_a_note() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("env.secrets.TOKEN", "{env: TOKEN}").env("TOKEN", "first").run("deploy").ok();
    project.env("TOKEN", "second").run("deploy").ok().says("-2 on").never_says("note:");
    project.run("deploy --rev r").ok();
    project.env("TOKEN", "third").run("deploy --rev r").ok().says("so this one is r-2");
}
