//! Tests singletons, scheduled jobs and tasks, and that commands which hang are ended.

use std::fs;

use cutover_testkit::{Engine, Fleet, Host, Project, Signal, until, until_eq};

use crate::ARTIFACTS;
use crate::accessories::accessory;
use crate::any_runtime::events;

pub fn a_singleton_never_runs_twice() {
    let fleet = Fleet::boot(ARTIFACTS, 3);
    let mut project = fleet.project("clock");
    project.unset("proxy").set("singleton", true).deploy("v1").ok();
    let user = fleet.hosts[0].engine.user();
    let runs_only = |host: usize, revision: &str| {
        let mut expected = vec![Vec::new(); 3];
        expected[host].push(format!("default.clock.web.{revision}"));
        let running: Vec<_> = fleet.hosts.iter().map(|host| host.running("clock")).collect();
        assert_eq!(running, expected);
    };
    runs_only(0, "v1");
    project.run("status --check").ok().says(&format!("it runs on {user}@h1"));

    project.deploy("v2").ok();
    runs_only(0, "v2");
    project.run("restart").ok();
    runs_only(0, "v2-2");
    project.run("restart --replica 1").ok();
    runs_only(0, "v2-2");
    assert_ne!(project.run("scale --replicas 2").code, Some(0));
    project.set("hosts", format!("[{user}@h3, {user}@h2, {user}@h1]")).deploy("v3").ok();
    runs_only(0, "v3");

    project.set("hosts", format!("[{user}@h3, {user}@h2]")).var("VERSION", "v4");
    let refusal = project.run("deploy --rev v4 --json").error(1, "singleton_elsewhere");
    runs_only(0, "v3");
    let hint = refusal["hint"].as_str().unwrap();
    let command = hint.split_once("cutover ").unwrap().1;
    project.run(command).ok();
    project.deploy("v4").ok();
    runs_only(2, "v4");

    // The hosts share one clock, so their engines' accounts can be merged.
    let mut all: Vec<_> = fleet.hosts.iter().flat_map(|it| it.container_events("clock")).collect();
    all.sort();
    let actions: Vec<_> = all.into_iter().map(|(_, action)| action).collect();
    assert_eq!(actions, ["start", "die"].repeat(6)[..11]);

    fleet.hosts[2].run("kill $(cat /run/sshd.pid)");
    until("sshd is gone", || fleet.hosts[2].endpoint("ssh").port(22).connect().is_err());
    project.set("hosts", format!("[{user}@h2]")).deploy("v5").exits(1).says("--assume-gone");
    runs_only(2, "v4");
    fleet.hosts[2].power_off();
    project.run("deploy --rev v5 --assume-gone").ok().says(&format!("will run on {user}@h2"));
}

/// Each second. A run notes its begin and end on the host, and lasts while `/srv/SERVICE.hold` exists.
fn scheduled(fleet: &Fleet, service: &str) -> Project {
    let script = format!(
        "echo begin $VERSION >>/host/{service}; while test -e /host/{service}.hold; do sleep 0.1; done; \
         echo end $VERSION >>/host/{service}; echo done by $VERSION; exit $CODE"
    );
    let mut project = fleet.project(service);
    project.unset("proxy").unset("healthcheck").set("volumes", "['/srv:/host']").var("CODE", 0);
    project.set("command", format!("[sh, -c, '{script}']"));
    project.set("schedule", "{cron: '* * * * * *', timezone: Europe/Berlin}");
    project
}

fn notes(host: &Host, service: &str) -> Vec<String> {
    let text = fs::read_to_string(host.file(&format!("/srv/{service}"))).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

pub fn a_schedule_runs_the_current_revision_on_one_host_and_never_overlaps() {
    let fleet = Fleet::boot(ARTIFACTS, 2);
    let [h1, h2] = &fleet.hosts[..] else { unreachable!() };
    let mut project = scheduled(&fleet, "report");
    let count = |project: &Project, words: &[&str]| {
        let all = events(project, "job");
        all.iter().filter(|event| words.iter().all(|word| event.contains(word))).count()
    };

    h1.run("touch /srv/report.hold");
    project.deploy("v1").ok();
    until("a time is skipped", || count(&project, &["skipped"]) > 0);
    project.run("status --check").ok().says("health=idle").says("next run");
    h1.run(&format!("docker restart -t 0 {}", h1.own_container("agent")));
    until_eq(|| project.run("status").code, Some(0));
    let skipped = count(&project, &["skipped"]);
    until("the next agent skips too", || count(&project, &["skipped"]) >= skipped + 2);
    until_eq(|| notes(h1, "report"), ["begin v1"]);

    h1.run("rm /srv/report.hold");
    until("two runs have ended", || count(&project, &["succeeded", "done by v1"]) >= 2);
    assert_eq!(notes(h1, "report")[..4], ["begin v1", "end v1"].repeat(2));

    project.var("CODE", 9).deploy("v2").ok();
    until("the new revision has run", || count(&project, &["failed", "code 9", "done by v2"]) > 0);
    until("its output is in the log", || project.run("logs").ok().stdout.contains("done by v2"));

    // Another schedule shows that times have come and gone.
    project.run("stop").ok();
    until_eq(|| h1.running("report").len(), 0);
    let before = notes(h1, "report");
    scheduled(&fleet, "witness").deploy("v1").ok();
    until("three times have passed", || notes(h1, "witness").len() >= 6);
    assert_eq!(notes(h1, "report"), before);
    project.run("status").ok().says("health=stopped").never_says("next run");

    project.run("start").ok();
    until("it runs again", || notes(h1, "report").len() > before.len());
    assert_eq!(notes(h1, "report")[before.len()], "begin v2");
    assert_eq!(h2.container_events("report"), []);
}

pub fn checks_and_dumps_that_nobody_waits_for_are_ended_in_their_container() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut db = accessory(&fleet, "db");
    let check = "[sh, -c, 'test -e /data/jam || exit 0; echo >>/data/hung; sleep 777; true']";
    db.set("healthcheck", format!("{{command: {check}, interval: 200ms, probe_timeout: 1s}}"));
    db.set("backup.dump", "[sh, -c, 'echo half; sleep 777; true']").set("backup.restore", "cat");
    db.run("start").ok();
    let data = host.inspect("default.db-data", ".Mountpoint");
    let is_hanging = || host.run("docker top default.db").contains("sleep 777");

    for signal in [Signal::INT, Signal::KILL] {
        let backup = db.start("backup out");
        until("the dump hangs", is_hanging);
        backup.end_with(signal);
        until("the dump has ended", || !is_hanging());
        assert_eq!(db.sh("ls -A").ok().lines(), ["deploy.yml"]);
    }

    db.run("exec -- sh -c ': >/data/jam'").ok();
    let hung = || fs::read(host.file(&format!("{data}/hung"))).unwrap_or_default().len();
    until("four checks have hung", || hung() >= 4);
    host.run_as_in_a_container(&format!("rm {data}/jam"));
    until("they have ended", || !is_hanging());
    until_eq(|| db.run("status --check").code, Some(0));
}

pub fn a_task_runs_before_what_needs_it_on_hosts_and_on_a_cluster() {
    let fleet = Fleet::boot_preloaded_on(Engine::Docker20, ARTIFACTS, 2);
    let [mut task, mut web] = ["prepare", "web"].map(|name| fleet.project(name));
    for member in [&mut task, &mut web] {
        member.set("volumes", "['/srv/shop:/data']");
    }
    let script = "echo $VERSION >>/data/runs; echo at $VERSION; exit $CODE";
    succeed_fail_and_roll_back(&mut task, &mut web, script);
    // The failure on the first host kept it from the second.
    let runs = |host: &Host| fs::read_to_string(host.file("/srv/shop/runs")).unwrap();
    assert_eq!([0, 1].map(|at| runs(&fleet.hosts[at])), ["v1\nv2\nv3\nv1\n", "v1\nv3\nv1\n"]);
    assert_eq!(fleet.hosts[0].sh("docker ps -aq -f name=^shop.prepare").ok().stdout, "");

    let (cluster, image) = (fleet.start_kubernetes(), fleet.publish("app:1", "v1"));
    let [mut task, mut web] = ["prepare", "web"].map(|name| cluster.project(name, &image));
    succeed_fail_and_roll_back(&mut task, &mut web, "echo at $VERSION; exit $CODE");
    until_eq(|| cluster.get("jobs").len(), 0);

    task.set("command", "[sh, -c, 'echo working; sleep 777']");
    task.set("task.retries", 2).set("stop.timeout", "1s");
    let deploy = task.start_deploy("v4");
    deploy.wait_for("| working");
    task.run("abort").ok().says("ended the task").says("half done");
    deploy.finish().exits(1).says("was aborted");
    task.run("history").ok().says("ended the task");
}

fn succeed_fail_and_roll_back(task: &mut Project, web: &mut Project, script: &str) {
    task.unset("proxy").unset("healthcheck").unset("rollout").set("kind", "task");
    task.set("command", format!("[sh, -c, '{script}']"));
    let group = web.unset("proxy").group("shop", &["web prepare", "prepare"]);
    let install = |task: &mut Project, version: &str, code: u8| {
        task.var("VERSION", version).var("CODE", code);
        group.run(&format!("group install --rev {version}"))
    };
    install(task, "v1", 0).ok().says_in_order(&["| at v1", "task: ok", "web: run ok"]);
    task.run("plan --rev v1").ok().says("would change nothing");
    task.run("plan --rev v2").ok().says("run the task to its end");
    install(task, "v1", 0).ok().says("not run again").never_says("at v1");

    install(task, "v2", 3).exits(1).says_in_order(&[
        "the task shop.prepare.web failed",
        "code 3",
        "at v2",
    ]);
    web.run("status --check").ok().says("rev=v1");
    task.run("status --check").ok().says("last run: rev=v2").says("code 3");
    task.run("logs").ok().says("at v2");

    install(task, "v3", 0).ok();
    group.run("group rollback").ok().says("neither runs nor undoes").never_says("task:");
    task.run("status --check").ok().says("rev=v1").says("last run: rev=v3");
    task.run("restart").ok().says("| at v1");
    group.run("group uninstall --yes").ok();
}
