//! `plan` and `deploy --dry-run` tell what a deploy would do, and do none of it.

use cutover_testkit::{FreePort, Local, MARKER, Project, assert_no_marker};
use serde_json::{Value, json};

use crate::ARTIFACTS;

fn plan(project: &Project, flags: &str) -> Value {
    project.run(&format!("plan {flags} --json")).data()
}

/// Each step's name, with its count where it has one.
fn steps(plan: &Value) -> String {
    let step = |it: &Value| match (it["step"].as_str().unwrap(), it["count"].as_u64()) {
        (name, Some(count)) => format!("{name} {count}"),
        (name, None) => name.to_owned(),
    };
    plan["hosts"][0]["steps"].as_array().unwrap().iter().map(step).collect::<Vec<_>>().join(", ")
}

fn peak_and_lowest(plan: &Value) -> Value {
    json!([plan["hosts"][0]["peak"], plan["hosts"][0]["lowest"]])
}

#[test]
fn a_host_with_nothing_gets_nothing() {
    let local = Local::blank(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 2);
    let planned = project.run("plan --rev v1").ok().says("duration: not known");
    assert_eq!(project.run("deploy --dry-run --rev v1").ok().stdout, planned.stdout);
    assert_eq!(steps(&plan(&project, "")), "install, start 2, gate, swap, commit");
    assert!(!local.home().exists());
}

#[test]
fn differences_are_shown_with_no_secret_and_the_host_stays_as_it_was() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("env.secrets.TOKEN", "{env: TOKEN}").env("TOKEN", format!("{MARKER}-1"));
    project.var("MODE", "slow").var("KEY", MARKER).deploy("v1").ok();
    let state = |project: &Project| {
        let ledgers = "find \"$CUTOVER_HOME\" -path '*/services/*' -type f -exec cksum {} +";
        let instance = local.endpoint("hello").get("/").header("x-instance").to_owned();
        (project.sh(ledgers).ok().says("hello").stdout, local.running("hello"), instance)
    };
    let before = state(&project);
    project.run("plan --rev v1").ok().says("a deploy would change nothing");
    assert_eq!(plan(&project, "--rev v1")["changed"], false);

    project.write(".env", &format!("KEY={MARKER}\n"));
    project.unset_var("KEY").set("env.file", ".env").env("TOKEN", format!("{MARKER}-2"));
    project.var("MODE", "fast").set("replicas", 2);
    let shown = project.run("deploy --dry-run --rev v1").ok().says_in_order(&[
        "revision: v1 -> v1-2",
        "env.vars.KEY: changed",
        "env.vars.MODE: \"slow\" -> \"fast\"",
        "env.secrets.TOKEN: changed",
        "replicas: 1 -> 2",
    ]);
    assert_no_marker(&shown.printed());
    assert_no_marker(&plan(&project, "--rev v1").to_string());
    assert_eq!(state(&project), before);
    project.run("deploy --rev v1").ok().says("rev=v1-2 on");
}

#[test]
fn steps_peak_and_duration_follow_the_budget_and_past_starts() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 4).var("UNREADY_MS", 300).deploy("v1").ok();

    for (surge, unavailable, expected, figures, waves) in [
        (4, 0, "start 4, gate, swap, commit, stop_old 4", [8, 4], 1.0),
        (1, 0, "start 1, gate, swap, roll 3, commit, stop_old 1", [5, 4], 4.0),
        (1, 1, "stop_old 1, start 2, gate, swap, roll 2, commit, stop_old 1", [5, 3], 2.0),
        (0, 4, "stop_old 4, start 4, gate, swap, commit", [4, 0], 1.0),
    ] {
        project.set("rollout.max_surge", surge).set("rollout.max_unavailable", unavailable);
        let plan = plan(&project, "--rev v2");
        assert_eq!(steps(&plan), expected);
        assert_eq!(peak_and_lowest(&plan), json!(figures), "{expected}");
        let [startup, all] = ["startup_seconds", "expected_seconds"].map(|key| plan[key].as_f64());
        assert!(startup.unwrap() >= 0.25, "{plan}");
        assert!((all.unwrap() - waves * startup.unwrap()).abs() < 0.001, "{plan}");
        assert_eq!(plan["instant_rollback_seconds"], 0.0);
    }

    let scale = plan(project.set("replicas", 2), "--rev v1");
    assert_eq!((steps(&scale), peak_and_lowest(&scale)), ("scale".into(), json!([4, 2])));
}

#[test]
fn verification_adds_to_the_duration_and_a_whole_standby_opens_the_rollback_window() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.set("replicas", 2).deploy("v1").ok();
    project.set("rollout.traffic", "[5%, 50%]").set("rollout.verify.for", "1m");
    project.set("rollout.standby", "5m");

    let whole = plan(&project, "--rev v2");
    assert_eq!(steps(&whole), "start 2, gate, traffic, traffic, swap, commit, standby 2");
    assert!(whole["expected_seconds"].as_f64().unwrap() > 120.0, "{whole}");
    project.run("plan --rev v2").ok().says_in_order(&["5%", "50%", "rollback: for 5m after"]);
    assert_eq!(steps(&plan(&project, "--rev v2 --hold")), "start 2, gate, hold");

    let part = plan(project.set("rollout.max_surge", 1), "--rev v2");
    assert!(steps(&part).ends_with("commit, standby 1"), "{part}");
    assert_eq!(part["instant_rollback_seconds"], 0.0);
}

#[test]
fn a_deploy_that_could_not_start_makes_the_plan_fail() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let port = FreePort::reserve();
    let _other_program = port.occupy();
    project.set("proxy.listen", port.address());

    project.run("plan").exits(1).says("the deploy would fail");
    let error = project.run("plan --json").error(1, "port_taken");
    assert_eq!(error["data"]["hosts"][0]["differences"][0]["key"], "proxy");
}

#[test]
fn a_container_is_not_planned_against_the_installation_for_processes() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let plan = plan(&project, "--image example.test/hello:2");
    assert_eq!(steps(&plan), "install, pull, start 1, gate, swap, commit");
}

/// Each step of the rollout as its service, and its name or its hook.
fn rollout(plan: &Value) -> String {
    let step = |step: &Value| {
        let service = step["service"].as_str().unwrap().split('.').nth(1).unwrap();
        format!("{service} {}", step.get("hook").unwrap_or(&step["step"]).as_str().unwrap())
    };
    plan["rollout"].as_array().unwrap().iter().map(step).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_steps_of_the_rollout_are_listed_for_a_service_and_for_a_group() {
    let local = Local::new(ARTIFACTS);
    let (mut web, api) = (local.project("web"), local.project("api"));
    assert_eq!(rollout(&plan(&web, "")), "web stage, web swap, web commit");
    assert_eq!(rollout(&plan(&web, "--hold")), "web stage, web hold");

    web.set("steps.before_host", "{name: warn, run: 'true', undo: 'true'}");
    web.run("plan").ok().says_in_order(&[
        "rollout:",
        "1. [local] before_host: warn",
        "5. [local] commit",
    ]);
    let group = api.group("shop", &["web api", "api"]);
    assert_eq!(
        rollout(&plan(&group, "")),
        "api stage, api swap, web before_host, web stage, web swap, web undo, web commit, \
         api confirm, api commit"
    );
}

#[test]
fn a_group_is_planned_member_by_member_and_no_look_suggests_a_change() {
    let local = Local::new(ARTIFACTS);
    let (web, _api) = (local.project("web"), local.project("api"));
    let group = web.group("shop", &["web api", "api"]);
    for command in ["plan --rev v1", "deploy --dry-run --rev v1 -f group.yml"] {
        let planned = group.run(command).ok().never_says("group install");
        planned.says_in_order(&["plan for shop.api.web rev=v1", "plan for shop.web.web rev=v1"]);
    }
    let members = &plan(&group, "")["members"];
    assert_eq!(
        json!([members[0]["service"], members[1]["changed"]]),
        json!(["shop.api.web", true])
    );
    assert_eq!(local.running("api"), [""; 0]);

    group
        .write("db.yml", "version: 2\nkind: accessory\nservice: db\nimage: db:1\nhosts: [local]\n");
    for look in [
        "plan --hold",
        "plan --image app:1",
        "plan --local-image app:1",
        "plan -f db.yml",
        "deploy --dry-run -f db.yml",
        "group status -f db.yml",
        "group status -f web/deploy.yml",
    ] {
        let printed = group.run(look).exits(2).printed();
        for change in ["install", "deploy -f", "`cutover deploy", "start", "import"] {
            assert!(!printed.contains(change), "{look}: {printed}");
        }
    }
}

#[test]
fn hooks_that_run_with_no_change_are_listed() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.run("plan --rev v1").ok().never_says("rollout:");
    project.set("steps.after_deploy", "{name: tell, run: 'true'}");
    project.run("plan --rev v1").ok().says_in_order(&["after_deploy: tell", "would run hooks"]);
}
