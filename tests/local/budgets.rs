//! Rollouts that replace a few replicas at a time, or stop before they start.

use std::fs;

use cutover_testkit::{Load, Local, Project, Running, Signal, until, until_eq};

use crate::ARTIFACTS;

fn four_replicas(local: &Local, surge: u32, unavailable: u32) -> Project {
    let mut project = local.project("hello");
    project.set("replicas", 4).set("rollout.max_surge", surge);
    project.set("rollout.max_unavailable", unavailable).deploy("v1").ok();
    project
}

/// Makes all but the first `good` replicas of the next release run `otherwise` before the app.
fn spoil_after(project: &mut Project, good: u32, otherwise: &str) {
    let script = format!(
        "for n in $(seq {good}); do mkdir taken.$n 2>/dev/null && exec \"$1\"; done
         touch spoiled; {otherwise}; exec \"$1\""
    );
    project.write("spoil.sh", &script);
    project.set("command", serde_json::json!(["sh", "spoil.sh", ARTIFACTS.app()]));
}

fn hint(project: &mut Project) -> &mut Project {
    project.set("command", serde_json::json!([ARTIFACTS.app()]))
}

/// A deploy of v2 that has two replicas serving, and waits for a third that never gets ready.
fn stall_halfway(project: &mut Project) -> Running {
    spoil_after(project, 2, "export HEALTH=503");
    let deploy = project.set("healthcheck.timeout", "5m").start_deploy("v2");
    until("the third replica starts", || project.path("spoiled").exists());
    deploy
}

#[test]
fn a_deploy_after_an_interrupted_rollout_fails_no_request() {
    let local = Local::new(ARTIFACTS);
    let mut project = four_replicas(&local, 1, 0);
    let load = Load::quick(&[local.endpoint("hello")]);
    let deploy = stall_halfway(&mut project);
    until_eq(|| local.running("hello"), ["v1", "v1", "v2", "v2", "v2"]);
    assert_eq!(project.column("status", "live"), [4]);
    deploy.end_with(Signal::KILL);

    hint(&mut project).deploy("v3").ok();
    until_eq(|| local.running("hello"), ["v3"; 4]);
    load.finish_on("v3").none_failed();
}

#[test]
fn a_scale_is_locked_out_of_a_rollout_and_safe_after_its_interruption() {
    let local = Local::new(ARTIFACTS);
    let mut project = four_replicas(&local, 1, 1);
    let load = Load::quick(&[local.endpoint("hello")]);
    for count in [6, 2] {
        let deploy = stall_halfway(&mut project);
        project.run("scale --replicas 1").exits(3);
        deploy.end_with(Signal::KILL);

        project.run(&format!("scale --replicas {count} --wait-lock 1m")).ok();
        until_eq(|| local.running("hello"), vec!["v1"; count]);
        project.run("status --check").ok().says("rev=v1");
        project.sh("rm -r taken.* spoiled").ok();
    }
    load.finish_on("v1").none_failed();
}

#[test]
fn a_release_that_fails_halfway_goes_back_before_the_command_ends() {
    for (surge, unavailable) in [(0, 1), (1, 0), (1, 1)] {
        let local = Local::new(ARTIFACTS);
        let mut project = four_replicas(&local, surge, unavailable);
        let load = Load::quick(&[local.endpoint("hello")]);
        spoil_after(&mut project, 2, "exit 7");

        project.deploy("v2").exits(1).says("health gate failed");
        project.run("status --check").ok().says("rev=v1 live=4/4");
        until_eq(|| local.running("hello"), ["v1"; 4]);
        load.finish_on("v1").none_failed();
    }
}

#[test]
fn requests_wait_while_a_service_that_stops_first_has_no_replica() {
    let local = Local::new(ARTIFACTS);
    let endpoint = local.endpoint("hello");
    let mut project = local.project("hello");
    project.set("rollout.max_surge", 0).set("rollout.max_unavailable", 1).deploy("v1").ok();
    let load = Load::quick(std::slice::from_ref(&endpoint));

    let latch = project.write("latch", "");
    let deploy = project.var("UNREADY_WHILE", latch.display()).start_deploy("v2");
    until_eq(|| local.running("hello"), ["v2"]);
    let mut waiting = endpoint.connect().unwrap();
    waiting.send_head("GET", "/", "Content-Length: 0").unwrap();
    assert_eq!(project.column("status", "live"), [0]);
    fs::remove_file(latch).unwrap();
    let reply = waiting.read_reply().unwrap();
    assert_eq!((reply.status, reply.header("x-version")), (200, "v2"));
    deploy.finish().ok();

    spoil_after(&mut project, 0, "exit 7");
    project.deploy("v3").exits(1);
    assert_eq!(endpoint.version(), "v2");
    load.finish_on("v2").none_failed();
}
