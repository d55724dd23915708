//! Tests that a deploy to several hosts succeeds or fails on all of them.

use cutover_testkit::{Fleet, Load, USER, Value, until, until_eq};

use crate::ARTIFACTS;

fn versions(fleet: &Fleet) -> Vec<String> {
    fleet.endpoints("hello").iter().map(|endpoint| endpoint.version()).collect()
}

pub fn no_host_swaps_unless_all_pass_the_gate() {
    let fleet = Fleet::boot(ARTIFACTS, 3);
    let last = &fleet.hosts[2];
    let mut project = fleet.project("hello");
    project.deploy("v1").ok();
    let load = Load::quick(&fleet.endpoints("hello"));
    project.set("volumes", "['/srv:/host:ro']").var("UNREADY_WHILE", "/host/unready");
    last.run("touch /srv/unready");

    project
        .set("healthcheck.timeout", 8)
        .deploy("v2")
        .exits(1)
        .says(&format!("{USER}@h3"))
        .says("503")
        .never_says("proxy-swap ok");
    for host in &fleet.hosts {
        until_eq(|| host.replicas("hello"), ["default.hello.web.v1"]);
    }

    let deploy = project.set("healthcheck.timeout", "30m").start_deploy("v2");
    deploy.wait_for(&format!("[{USER}@h1] health gate passed"));
    deploy.wait_for(&format!("[{USER}@h2] health gate passed"));
    assert_eq!(versions(&fleet), ["v1"; 3]);
    assert_eq!(load.report().versions(), ["v1"].into());
    last.run("rm /srv/unready");
    deploy.finish().ok();
    assert_eq!(versions(&fleet), ["v2"; 3]);
    load.finish_on("v2").none_failed();

    last.run("kill $(cat /run/sshd.pid)");
    until("sshd is gone", || last.endpoint("ssh").port(22).connect().is_err());
    project.deploy("v3").exits(1).says(&format!("{USER}@h3"));
    assert_eq!(versions(&fleet), ["v2"; 3]);
    project
        .run("status")
        .exits(1)
        .says(&format!("[{USER}@h1] default.hello.web rev=v2"))
        .says(&format!("{USER}@h3"));
}

pub fn hosts_that_differ_are_reported_and_brought_together() {
    let fleet = Fleet::boot(ARTIFACTS, 2);
    let mut project = fleet.project("hello");
    project.set("env.secrets.TOKEN", "{command: [sh, -c, 'echo run >>runs; echo a-secret']}");
    project.deploy("v1").ok();
    assert_eq!(project.sh("cat runs").lines(), ["run"], "one fetch serves all hosts");

    until_eq(|| project.column("logs", "text"), ["started v1"; 2]);
    for (index, text) in [(1, "first"), (0, "second"), (1, "third")] {
        fleet.hosts[index].endpoint("hello").get(&format!("/say/{text}"));
        until("the line is logged", || project.column("logs", "text").contains(&Value::from(text)));
    }
    assert_eq!(project.column("logs", "text")[2..], ["first", "second", "third"]);
    assert_eq!(project.column("logs", "host")[2..], [2, 1, 2].map(|n| format!("{USER}@h{n}")));

    project
        .var("VERSION", "canary")
        .run("deploy --rev canary --limit h1")
        .ok()
        .says("on 1 host(s)");
    assert_eq!(versions(&fleet), ["canary", "v1"]);
    project.run("status --check").exits(1);
    project.deploy("v2").ok();
    project.run("status --check").ok();
    project.run("rollback").ok();
    assert_eq!(versions(&fleet), ["v1"; 2], "only v1 is kept by both");

    let clear = &format!("--hosts {USER}@h2");
    project.set("hosts", format!("[{USER}@h1]"));
    project.run("status").ok().says(clear);
    project.deploy("v2").ok().says(clear);
    let deploy = project.deploy("v3").ok().says(clear);
    project.run("status --check").exits(1).says(clear);
    assert_eq!(versions(&fleet), ["v3", "v1"]);
    let printed = deploy.printed();
    let command = printed.split(['`', '\n']).find(|part| part.contains(clear)).unwrap();
    project.run(command.split_once("cutover ").unwrap().1).ok();
    until_eq(|| fleet.hosts[1].replicas("hello").len(), 0);
    project.run("status --check").ok().never_says(&format!("{USER}@h2"));

    // No host that the group's file still lists has ever run this member.
    fleet.project("web").set("hosts", format!("[{USER}@h1]")).set("peers", false);
    let mut worker = fleet.project("worker");
    worker.unset("proxy").set("hosts", format!("[{USER}@h2]")).set("peers", false);
    worker.group("shop", &["web", "worker"]).run("deploy --rev v1").ok();
    let (shop, clear) = (worker.group("shop", &["web"]), &format!("shop.worker.web {clear}"));
    shop.run("deploy --rev v1").ok().says(clear);
    shop.run("status --check").exits(1).says(clear);
    fleet.hosts[1].run("kill $(cat /run/sshd.pid)");
    until("sshd is gone", || fleet.hosts[1].endpoint("ssh").port(22).connect().is_err());
    shop.run("deploy --rev v1").ok().says("--assume-gone");
    shop.run("status --check").exits(1).says("which does not answer");
    shop.run("deploy --rev v1 --assume-gone").ok();
    shop.run("status --check").ok().never_says("worker");
}
