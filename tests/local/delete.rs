//! `prune`, `delete` and `host reset`.

use cutover_testkit::{Local, json, until, until_eq};

use crate::ARTIFACTS;

#[test]
fn only_keep_earlier_revisions_stay() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("rollout.keep", 1);
    for version in ["v1", "v2", "v3"] {
        project.deploy(version).ok();
    }
    assert_eq!(project.column("status", "kept"), [json!(["v2"])]);
    project.run("rollback --to-revision v1 --json").error(1, "no_such_revision");
    project.run("prune").ok();
    project.run("rollback").ok();
    assert_eq!(local.endpoint("hello").version(), "v2");
}

#[test]
fn delete_drains_one_service_and_forgets_it() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    // Unbuffered, half an upload holds a replica.
    project.set("proxy.buffer", false);
    project.set("proxy.drain_timeout", "30m").deploy("v1").ok();
    local.project("other").deploy("v1").ok();
    project.run("delete").exits(2).says("--yes");
    let held = local.endpoint("hello").hold_post();

    let delete = project.start("delete --yes");
    until("the route closes", || local.endpoint("hello").get("/").status != 200);
    assert_eq!(held.finish(), "v1");
    delete.finish().ok();

    until_eq(|| local.running("hello").len(), 0);
    until_eq(|| local.endpoint("hello").get("/").status, 404);
    until_eq(|| project.column("status '*'", "service"), ["default.other.web"]);
    assert_eq!(local.endpoint("other").version(), "v1");
    project.deploy("v2").ok();
    assert_eq!(project.column("history", "revision"), ["v2"]);
}

#[test]
fn host_reset_leaves_no_process_port_or_file() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 2).deploy("v1").ok();
    local.project("other").deploy("v1").ok();
    let home = local.home().display().to_string();
    let processes = || {
        let all = project.sh("ps -Awwo args").ok().lines();
        all.into_iter().filter(|line| line.contains(&home)).collect::<Vec<_>>()
    };
    assert!(!processes().is_empty());

    project.run("host reset --yes").ok();
    assert!(local.running("hello").is_empty() && local.running("other").is_empty());
    assert!(local.endpoint("hello").connect().is_err());
    until_eq(processes, [""; 0]);
    assert_eq!(project.sh("find \"$CUTOVER_HOME\" ! -type d || true").stdout, "");

    project.run("host reset --yes").ok();
    project.deploy("v2").ok();
    assert_eq!(local.endpoint("hello").version(), "v2");
}
