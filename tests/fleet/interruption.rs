//! Tests killing the CLI or its connection at any moment.

use cutover_testkit::{Fleet, Load, Signal, until, until_eq};

use crate::ARTIFACTS;

fn exactly_two_replicas_on_each_host(fleet: &Fleet, version: &str) {
    for host in &fleet.hosts {
        assert_eq!(host.endpoint("hello").version(), version);
        until_eq(
            || host.replicas("hello"),
            [1, 2].map(|i| format!("default.hello.web.{version}.{i}")),
        );
    }
}

pub fn sigkill_at_every_phase_leaves_traffic_whole_and_one_rerun_finishes() {
    let fleet = Fleet::boot(ARTIFACTS, 2);
    let mut project = fleet.project("hello");
    project.set("replicas", 2).deploy("v0").ok();
    let load = Load::quick(&fleet.endpoints("hello"));

    let phases = ["pull skipped", "run ok", "health gate passed", "proxy-swap ok", "stop-old"];
    for (number, phase) in (1..).zip(phases) {
        let version = format!("v{number}");
        // An open stream keeps an old replica draining across the kill and the rerun.
        let stream = (phase == "proxy-swap ok").then(|| fleet.hosts[0].endpoint("hello").events());
        let deploy = project.start_deploy(&version);
        deploy.wait_for(phase);
        deploy.end_with(Signal::KILL);

        project.deploy(&version).ok().says(&format!("rev={version} on 2 host(s)"));
        drop(stream);
        exactly_two_replicas_on_each_host(&fleet, &version);
    }
    project.run("status --check").ok();
    load.finish_on("v5").none_failed();
}

pub fn sigkill_during_the_installation_needs_only_a_rerun() {
    let fleet = Fleet::boot_bare(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut project = fleet.project("hello");
    project.set("replicas", 2);
    for (step, sign) in [
        (
            "the upload",
            "find /root/.local/share/cutover/bin /home/*/.local/share/cutover/bin -type f",
        ),
        ("the agent's start", "docker ps -aq -f label=cutover.kind=agent"),
        ("the proxy's start", "docker ps -aq -f label=cutover.kind=proxy"),
    ] {
        let deploy = project.start_deploy("v1");
        until(&format!("{step} has begun"), || !host.sh(sign).stdout.is_empty());
        deploy.end_with(Signal::KILL);

        project.deploy("v1").ok();
        exactly_two_replicas_on_each_host(&fleet, "v1");
        project.run("host reset --yes").ok();
    }
}

pub fn a_link_that_goes_silent_frees_the_lock_and_undoes_the_rollout() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut project = fleet.project("hello");
    project.set("replicas", 2).deploy("v1").ok();
    let load = Load::quick(&[host.loopback(80).named("hello.test")]);

    let deploy = project
        .clone()
        .set("healthcheck.timeout", "30m")
        .var("UNREADY_WHILE", "/")
        .start_deploy("v2");
    deploy.wait_for("run ok");
    host.cut();
    until_eq(|| host.replicas("hello"), ["default.hello.web.v1.1", "default.hello.web.v1.2"]);
    let lost = deploy.finish();
    assert!(matches!(lost.code, Some(1 | 4)), "{lost}");

    host.join();
    project.deploy("v3").ok();
    exactly_two_replicas_on_each_host(&fleet, "v3");
    load.finish_on("v3").none_failed();
}
