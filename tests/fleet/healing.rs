//! Tests that the agent replaces failed replicas by itself.

use std::time::Duration;

use cutover_testkit::{Engine, Fleet, Host, Load, Project, until, until_eq};

use crate::ARTIFACTS;
use crate::any_runtime::{events, serving};

fn replica(index: u32) -> String {
    format!("default.hello.web.v1.{index}")
}

/// Three replicas, which fail their check and nothing else while `sick` exists.
fn three_replicas(fleet: &Fleet, sick: &str) -> Project {
    let mut project = fleet.project("hello");
    project.set("replicas", 3).set("volumes", "['/srv:/host:ro']").var("SICK_WHILE", sick);
    project.set("healthcheck.interval", "200ms");
    project
}

/// How many containers ran after each start or death.
fn counts(host: &Host, service: &str) -> Vec<i32> {
    let step = |count: &mut i32, (_, action): (Duration, String)| {
        *count += if action == "start" { 1 } else { -1 };
        Some(*count)
    };
    host.container_events(service).into_iter().scan(0, step).collect()
}

pub fn a_lost_replica_returns_while_the_others_serve_and_a_stray_goes() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, endpoint) = (&fleet.hosts[0], fleet.hosts[0].endpoint("hello"));
    let mut project = fleet.project("hello");
    // A replica that was routed to before its check passed would fail a request.
    project.set("replicas", 3).var("UNREADY_MS", 500).deploy("v1").ok();
    let ids = || [1, 2, 3].map(|index| host.inspect(&replica(index), ".Id"));
    let before = ids();
    let all_three_serve = || until_eq(|| serving(&endpoint).len(), 3);
    all_three_serve();

    host.direct(&replica(1)).try_get("/exit").unwrap_err();
    until("the app has ended", || counts(host, "hello").len() > 3);
    all_three_serve();
    host.run(&format!("docker kill {}", replica(2)));
    all_three_serve();
    assert_eq!(ids(), before, "both were started again in place");
    host.run(&format!("docker rm -f {}", replica(3)));
    all_three_serve();
    assert_eq!(host.replicas("hello"), [1, 2, 3].map(replica));

    let load = Load::quick(&[endpoint]);
    let before = ids();
    let mut labels =
        "-l cutover.group=default -l cutover.service=hello -l cutover.role=web".to_owned();
    if host.engine == Engine::RootlessPodman {
        let mark = host.inspect(&replica(1), r#"index .Config.Labels "cutover.installation""#);
        labels += &format!(" -l cutover.installation={mark}");
    }
    let twin = "-l cutover.kind=service -l cutover.revision=v1 -l cutover.replica=1";
    host.run("docker run -d --name bystander app:1");
    for more in ["", twin] {
        host.run(&format!("docker create --name stray {labels} {more} app:1"));
        // The agent may be the quicker one.
        host.sh("docker start stray");
        until_eq(|| host.run("docker ps -aq -f name=stray"), "");
    }
    assert_eq!(ids(), before);
    assert_eq!(host.inspect("bystander", ".State.Status"), "running");
    assert_eq!(load.finish_on("v1").none_failed().versions(), ["v1"].into());
    project.run("events").ok().says_in_order(&[
        "v1.1 exited",
        "code 7",
        "v1.1 restarted",
        "v1.2 exited",
        "v1.2 restarted",
        "v1.3 created",
        "stray removed",
    ]);
}

pub fn an_unready_replica_leaves_the_route_and_is_replaced_only_if_it_stays_so() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, endpoint) = (&fleet.hosts[0], fleet.hosts[0].endpoint("hello"));
    let mut project = three_replicas(&fleet, "/sick");
    project.set("healthcheck.restart_after", "30m").deploy("v1").ok();
    let all = serving(&endpoint);
    let mut others = all.clone();
    assert!(others.remove(host.direct(&replica(2)).get("/").header("x-instance")));

    host.run(&format!("docker exec {} touch /sick", replica(2)));
    until_eq(|| serving(&endpoint), others);
    project.run("status --check").exits(1).says("live=2/3").says("v1.2: unready").says("503");
    host.run(&format!("docker exec {} busybox rm /sick", replica(2)));
    until_eq(|| serving(&endpoint), all);
    assert_eq!(counts(host, "hello"), [1, 2, 3], "nothing was restarted");

    project.set("healthcheck.restart_after", 1).var("UNREADY_MS", 500).deploy("v2").ok();
    let replicas = |indexes: [u32; 3]| indexes.map(|it| format!("default.hello.web.v2.{it}"));
    until_eq(|| host.replicas("hello"), replicas([1, 2, 3]));
    let load = Load::quick(std::slice::from_ref(&endpoint));
    host.run("docker exec default.hello.web.v2.2 touch /sick");
    until_eq(|| host.replicas("hello"), replicas([1, 3, 4]));
    load.finish_on("v2").none_failed();
    until_eq(|| serving(&endpoint).len(), 3);
    let story = ["v2.2 unready", "v2.4 created", "v2.4 ready", "v2.2 removed"];
    project.run("events").ok().says_in_order(&story);
    project.run("status --check").ok();
}

pub fn a_crash_loop_backs_off_and_shows_its_exit_code() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, endpoint) = (&fleet.hosts[0], fleet.hosts[0].endpoint("hello"));
    let mut project = three_replicas(&fleet, "/sick");
    project.set("command", "[sh, -c, 'test -e /host/broken && exit 23; exec /app']");
    project.deploy("v1").ok();

    host.run(&format!("touch /srv/broken; docker kill {}", replica(1)));
    until("status shows the loop and its exit code", || {
        let status = project.run("status").ok().stdout;
        status.contains("v1.1: crash loop") && status.contains("code 23")
    });
    project.run("status --check").exits(1).says("degraded");
    assert_eq!(serving(&endpoint).len(), 2);

    // A busy machine only makes a pause longer.
    let pauses = || -> Vec<_> {
        let events = host.container_events("hello");
        events[3..].chunks_exact(2).map(|pair| pair[1].0 - pair[0].0).collect()
    };
    until("it was started five times", || pauses().len() >= 5);
    host.run("rm /srv/broken");
    for (pause, least) in pauses()[1..].iter().zip([250, 500, 1000, 2000]) {
        assert!(*pause >= Duration::from_millis(least * 9 / 10), "{:?}", pauses());
    }
    until_eq(|| serving(&endpoint).len(), 3);
}

pub fn replicas_that_all_fail_their_check_keep_serving() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, endpoint) = (&fleet.hosts[0], fleet.hosts[0].endpoint("hello"));
    let mut project = three_replicas(&fleet, "/host/database-down");
    project.set("healthcheck.restart_after", 1).set("healthcheck.timeout", 5).deploy("v1").ok();
    let all = serving(&endpoint);
    let load = Load::quick(std::slice::from_ref(&endpoint));

    host.run("touch /srv/database-down");
    until("a second replacement is tried", || events(&project, "created").len() >= 5);
    project.run("status --check").exits(1).says("503");
    load.finish_on("v1").none_failed();
    assert_eq!(serving(&endpoint), all);
    let counts = counts(host, "hello");
    assert!(counts[3..].iter().all(|count| (3..=4).contains(count)), "one at a time: {counts:?}");

    let load = Load::quick(std::slice::from_ref(&endpoint));
    host.run("rm /srv/database-down");
    until_eq(|| (project.run("status --check").code, host.replicas("hello").len()), (Some(0), 3));
    load.finish_on("v1").none_failed();
}
