//! Tests the errors that are found before any connection is made.

use cutover_testkit::{Local, Project};

use crate::ARTIFACTS;

const BAD: &str = "\
version: 2
service: hello
image: app:1
hosts: [root@h1]
replicsa: 3
pull: sometimes
healthcheck:
  timeout: soon
proxy:
  host: hello.test
  port: 70000
";

/// Its `ssh` connects to nothing, and leaves the file `ssh-ran`.
fn project_with_a_tripwire(local: &Local) -> Project {
    let mut project = local.project("hello");
    let trace = project.path("ssh-ran");
    project.write("ssh.txt", &format!("#!/bin/sh\ntouch '{}'\nexit 255\n", trace.display()));
    project.sh("mkdir bin && cp ssh.txt bin/ssh && chmod +x bin/ssh").ok();
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
    project.env("PATH", path).set("hosts", "[root@h1]");
    project
}

#[test]
fn a_bad_file_gets_all_its_errors_before_ssh_starts() {
    let local = Local::new(ARTIFACTS);
    let project = project_with_a_tripwire(&local);
    project.write("bad.yml", BAD);

    for command in ["validate", "deploy"] {
        project.run(&format!("{command} -f bad.yml")).exits(2).says("replicas").says_in_order(&[
            "bad.yml:5",
            "bad.yml:6",
            "bad.yml:8",
            "bad.yml:11",
        ]);
    }
    let error = project.run("deploy -f bad.yml --json").error(2, "invalid_file");
    let problems = error["problems"].as_array().unwrap();
    assert_eq!(problems.iter().map(|p| &p["line"]).collect::<Vec<_>>(), [5, 6, 8, 11]);
    for problem in problems {
        assert!(problem["file"].as_str().unwrap().ends_with("bad.yml"), "{problem}");
        assert!(problem["column"].is_u64() && problem["message"].is_string(), "{problem}");
        assert!(problem["mend"].is_string(), "{problem}");
    }
    assert!(!project.path("ssh-ran").exists());

    project.run("deploy").exits(1);
    assert!(project.path("ssh-ran").exists(), "a good file does start ssh");
}

#[test]
fn validate_connects_to_nothing_and_fetches_no_secret() {
    let local = Local::new(ARTIFACTS);
    let mut project = project_with_a_tripwire(&local);
    project.set("env.secrets.TOKEN", "{command: [touch, fetched]}");
    project.run("validate").ok().says("default.hello.web");
    assert!(!project.path("ssh-ran").exists() && !project.path("fetched").exists());
}

#[test]
fn bad_usage_exits_2_before_ssh_starts() {
    let local = Local::new(ARTIFACTS);
    let project = project_with_a_tripwire(&local);
    let long = format!("deploy --rev {}", "a".repeat(41));
    for arguments in [
        "deploy -f missing.yml",
        "deploy --rev a/b",
        &long,
        "deploy --limit h2",
        "deploy --wait-lock soon",
        "scale",
        "scale --replicas=-1",
        "logs --tail 100001",
        "delete",
        "host reset",
    ] {
        project.run(arguments).exits(2);
        assert!(!project.path("ssh-ran").exists(), "{arguments}");
    }
}

#[test]
fn text_reaches_the_app_as_it_was_typed() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    let typed = [("A", "no"), ("B", "1.10"), ("C", "12e3456"), ("D", "2122:22"), ("E", "010")];
    for (name, text) in typed {
        project.set(&format!("env.vars.{name}"), text);
    }
    project.write(".env", "# comment\nexport F='$HOME and'\nG=\"two\nlines\"\nA=from-the-file\n");
    project.set("env.file", ".env").deploy("v1").ok();

    for (name, text) in typed.into_iter().chain([("F", "$HOME and"), ("G", "two\nlines")]) {
        assert_eq!(local.endpoint("hello").get(&format!("/env/{name}")).text(), text);
    }
}
