//! Tests failures of the host, its engine, the agent and the proxy.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use cutover_testkit::{Fleet, Host, Load, Probe, Project, until, until_eq};

use crate::ARTIFACTS;
use crate::any_runtime::{events, serving};

const SERVICES: [&str; 2] = ["a", "b"];

fn addresses(host: &Host, service: &str) -> BTreeSet<SocketAddr> {
    host.replicas(service).iter().map(|replica| host.direct(replica).address).collect()
}

fn start_times(host: &Host, service: &str) -> Vec<String> {
    host.replicas(service).iter().map(|replica| host.inspect(replica, ".State.StartedAt")).collect()
}

/// Whether a container of `a` came back at an address of `b`, and the other way round.
fn swaps(host: &Host, fail: &dyn Fn(), recover: &dyn Fn()) -> bool {
    let before = SERVICES.map(|service| addresses(host, service));
    fail();
    let probes = SERVICES.map(|service| Probe::start(&host.endpoint(service)));
    recover();
    until("all replicas serve", || probes.iter().all(|probe| probe.reached(2).is_some()));
    for (probe, service) in probes.iter().zip(SERVICES) {
        let versions: BTreeSet<_> = probe.answers().into_iter().map(|it| it.version).collect();
        assert_eq!(versions, [service.to_owned()].into(), "who answered for {service}.test");
    }
    !addresses(host, "a").is_disjoint(&before[1]) && !addresses(host, "b").is_disjoint(&before[0])
}

pub fn no_name_reaches_another_service_when_containers_swap_addresses() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let [mut a, mut b] = SERVICES.map(|service| fleet.project(service));
    b.set("replicas", 2).deploy("b").ok();
    a.set("replicas", 2).deploy("a").ok();

    // The engine gives out the lowest free address, so the order of the starts decides. Where the
    // agent's order happens to be ours, the other one is tried.
    let start_in_order = |order: [&Project; 2]| {
        for command in ["stop", "start"] {
            order.iter().for_each(|project| drop(project.run(command).ok()));
        }
    };
    let until_swapped = |fail: &dyn Fn(), recover: &dyn Fn()| {
        let mut orders = [[&b, &a], [&a, &b]].into_iter().cycle().take(8);
        // Podman gives out the next address, so none comes round again this soon.
        while !swaps(host, fail, recover) && host.engine.is_docker() {
            start_in_order(orders.next().expect("the containers swap addresses at some try"));
        }
    };
    until_swapped(&|| host.power_off(), &|| host.boot());
    start_in_order([&b, &a]);
    until_swapped(&|| host.stop_engine(), &|| host.start_engine());
    until_eq(|| a.run("status '*' --check").code, Some(0));
}

pub fn the_proxy_serves_without_the_agent_and_each_comes_back() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, endpoint) = (&fleet.hosts[0], fleet.hosts[0].endpoint("hello"));
    let mut project = fleet.project("hello");
    project.set("replicas", 2).deploy("v1").ok();
    let [agent, proxy] = ["agent", "proxy"].map(|kind| host.own_container(kind));
    let (all, started) = (serving(&endpoint), start_times(host, "hello"));
    let serves_again = || {
        until("the proxy answers", || endpoint.try_get("/").is_ok_and(|it| it.status == 200));
        until_eq(|| serving(&endpoint), all.clone());
    };
    let agent_answers = || {
        until_eq(|| project.run("status --check").code, Some(0));
        assert_eq!(start_times(host, "hello"), started);
    };

    // The engine does not restart what `docker kill` has ended.
    let load = Load::quick(std::slice::from_ref(&endpoint));
    host.run(&format!("docker kill {agent}"));
    assert_eq!(serving(&endpoint), all);
    load.finish_on("v1").none_failed();
    host.run(&format!("docker restart -t 0 {proxy}"));
    serves_again();
    assert_eq!(host.inspect(&agent, ".State.Status"), "exited");

    let load = Load::quick(std::slice::from_ref(&endpoint));
    let mut socket = endpoint.websocket();
    host.run(&format!("docker start {agent}"));
    agent_answers();
    host.run(&format!("kill -KILL {}", host.inspect(&agent, ".State.Pid")));
    until_eq(|| host.inspect(&agent, ".RestartCount"), "1");
    agent_answers();
    assert!(socket.echoes());
    drop(socket);
    load.finish_on("v1").none_failed();

    for fault in ["kill", "rm -f"] {
        host.run(&format!("docker {fault} {proxy}"));
        serves_again();
    }
    agent_answers();
    assert_eq!(events(&project, "restarted"), [""; 0]);
    project.run("events '*'").ok().says("the proxy ended");
}

pub fn a_damaged_state_file_is_reported_and_what_runs_is_left_alone() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let (mut project, mut other) = (fleet.project("hello"), fleet.project("other"));
    project.set("replicas", 2).deploy("v1").ok();
    other.deploy("v1").ok();
    let (agent, started) = (host.own_container("agent"), start_times(host, "hello"));
    let load = Load::quick(&[host.endpoint("hello")]);

    let file = &format!("{}/services/default.hello.web.json", host.state());
    host.run(&format!("docker kill {agent}; truncate --no-create --size 40 {file}"));
    let damaged = host.run(&format!("cat {file}"));
    host.run(&format!("docker rm -f default.other.web.v1; docker start {agent}"));
    until_eq(|| host.running("other"), ["default.other.web.v1"]);
    until_eq(|| other.run("status --check").code, Some(0));

    project.run("status --check").exits(1).says("agent error").says(file);
    project.run("scale --replicas 1 --json").error(1, "state_damaged");
    assert_eq!(start_times(host, "hello"), started);
    assert_eq!(serving(&host.endpoint("hello")).len(), 2);
    assert_eq!(host.run(&format!("cat {file}")), damaged);
    load.finish_on("v1").none_failed();
}

pub fn parts_that_hang_are_replaced_or_named() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let project = fleet.project("hello");
    let shop = project.group("shop", &["hello"]);
    shop.run("group install --rev v1").ok();
    // The container's process is the watchdog, and its child the agent. No command runs meanwhile.
    let watchdog = host.inspect(&host.own_container("agent"), ".State.Pid");
    host.run(&format!(
        "kill -STOP {watchdog} $(pgrep -P {watchdog}); docker kill shop.hello.web.v1"
    ));
    let site = host.endpoint("hello");
    until("it serves again", || site.try_get("/").is_ok_and(|reply| reply.status == 200));
    shop.run("events").ok().says("the agent hung, and was replaced");

    let ids = || ["proxy", "gateway"].map(|kind| host.inspect(&host.own_container(kind), ".Id"));
    let before = ids();
    for id in &before {
        host.run(&format!("kill -STOP {}", host.inspect(id, ".State.Pid")));
    }
    until("status shows it", || shop.run("group status --check").code == Some(1));
    host.run("docker kill shop.hello.web.v1");
    until_eq(|| shop.run("group status --check").code, Some(0));
    until("both are gone", || {
        before.iter().all(|id| host.sh(&format!("docker inspect {id}")).code != Some(0))
    });
    let journal = host.run(&format!("cat {}/journal/*.jsonl", host.state()));
    assert!(journal.contains("the proxy hung") && journal.contains("hung, and is replaced"));

    if host.engine.is_docker() {
        host.run("kill -STOP $(cat /run/docker.pid)");
        let (deploy, check) = (shop.run("group install --rev v2"), shop.run("status --check"));
        host.run("kill -CONT $(cat /run/docker.pid)");
        deploy.exits(1).says("the engine does not answer");
        check.exits(1).says("engine");
    }
}

pub fn the_state_outlasts_its_folder_and_a_read_only_disk_stops_no_healing() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, endpoint) = (&fleet.hosts[0], fleet.hosts[0].endpoint("hello"));
    if !host.engine.is_docker() {
        return;
    }
    let mut project = fleet.project("hello");
    project.set("env.secret_files.TOKEN", "{env: TOKEN}").env("TOKEN", "a-long-token");
    project.deploy("v1").ok();
    let state = host.state();

    host.run(&format!("rm -rf {state}"));
    let token = "for id in $(docker ps -qf label=cutover.service=hello); do
        docker exec $id busybox cat /run/secrets/TOKEN || echo none; done";
    until_eq(|| host.sh(token).stdout, "a-long-token");
    until_eq(|| project.run("status --check").code, Some(0));
    project.run("events --since 1d").ok().says("written again from memory");
    project.deploy("v2").ok();

    host.run(&format!("mount --bind {state} {state}; mount -o remount,ro,bind {state}"));
    host.run(&format!("docker restart {}", host.own_container("agent")));
    host.run("docker kill default.hello.web.v2");
    until("it serves again", || endpoint.try_get("/").is_ok_and(|reply| reply.status == 200));
    until("status says why", || project.run("status").stdout.contains("Read-only file system"));
    project.run("scale --replicas 2 --json").error(1, "state_damaged");
}
