//! Tests that no request fails during a deploy.

use cutover_testkit::{Fleet, Load, until_eq};

use crate::ARTIFACTS;

pub fn twenty_changes_on_three_hosts_fail_no_request() {
    let fleet = Fleet::boot(ARTIFACTS, 3);
    let mut project = fleet.project("hello");
    project.set("replicas", 2).deploy("v0").ok();
    let load = Load::with_slow_posts(&fleet.endpoints("hello"));
    let all_serve = |version: &str| {
        for endpoint in fleet.endpoints("hello") {
            assert_eq!(endpoint.version(), version, "at {}", endpoint.address);
        }
    };

    for round in 1..=4 {
        let (kept, undone) = (format!("v{round}"), format!("v{round}x"));
        project.deploy(&kept).ok().says("on 3 host(s)");
        all_serve(&kept);
        project.deploy(&undone).ok();
        all_serve(&undone);
        project.run("scale --replicas 3").ok();
        project.run("rollback").ok();
        all_serve(&kept);
        project.run("scale --replicas 1").ok();
    }

    let report = load.finish_on("v4").none_failed();
    assert_eq!(report.versions().len(), 9, "{report:?}");
    for host in &fleet.hosts {
        until_eq(|| host.replicas("hello"), ["default.hello.web.v4.1"]);
    }
}

pub fn a_deploy_by_another_build_fails_no_request() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut project = fleet.project("hello");
    project.deploy("v1").ok();
    fleet.project("other").deploy("v1").ok();
    let containers =
        |kind: &str| host.sh(&format!("docker ps -aq -f label=cutover.kind={kind}")).ok().lines();
    let (agent, proxy) = (containers("agent"), containers("proxy"));
    let bystander = host.inspect("default.other.web.v1", ".State.StartedAt");
    let mut socket = host.endpoint("other").websocket();
    let load = Load::with_slow_posts(&[host.endpoint("hello"), host.endpoint("other")]);

    // No new proxy can open this.
    host.run(&format!("cd {}/proxy; rm starting; mkdir starting", host.state()));
    let image = host.inspect(&host.own_container("agent"), ".Config.Image");
    project.use_another_build().deploy("v2").exits(1).says("was undone").says("Is a directory");
    assert_eq!(host.inspect(&host.own_container("agent"), ".Config.Image"), image);
    assert_eq!(containers("proxy"), proxy);
    host.run(&format!("rmdir {}/proxy/starting", host.state()));

    project.deploy("v2").ok();
    assert!(socket.echoes());
    drop(socket);
    until_eq(|| (containers("agent").len(), containers("proxy").len()), (1, 1));
    assert!(containers("agent") != agent && containers("proxy") != proxy, "both were replaced");

    load.finish_on("v2").none_failed();
    assert_eq!(host.inspect("default.other.web.v1", ".State.StartedAt"), bystander);
}
