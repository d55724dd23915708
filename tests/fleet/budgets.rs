//! Tests that real containers keep to the surge and unavailability limits, as the simulation does.

use cutover_testkit::{Fleet, Host, Load, Project, until_eq};
use serde_json::json;

use crate::ARTIFACTS;

const REPLICAS: i32 = 6;

pub fn the_peak_and_the_lowest_ready_count_are_those_of_the_simulation() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut project = fleet.project("hello");
    project.set("replicas", REPLICAS).var("UNREADY_MS", 500).deploy("v0").ok();
    let load = Load::quick(&fleet.endpoints("hello"));

    for (surge, unavailable) in [(0, 1), (1, 0), (1, 1), (2, 2), (6, 0)] {
        let version = format!("s{surge}u{unavailable}");
        project.set("rollout.max_surge", surge).set("rollout.max_unavailable", unavailable);
        let budget = format!("--max-surge {surge} --max-unavailable {unavailable}");
        let simulated = project.run(&format!("simulate --replicas 6 {budget} --json")).data();
        let planned = project.run(&format!("plan --rev {version} --json")).data();

        project.deploy(&version).ok();
        let names = (1..=REPLICAS).map(|index| format!("default.hello.web.{version}.{index}"));
        until_eq(|| host.replicas("hello"), Vec::from_iter(names));

        let measured = json!([peak(host), lowest_ready(&project)]);
        for told in [&simulated, &planned["hosts"][0]] {
            assert_eq!(measured, json!([told["peak"], told["lowest"]]), "{version}");
        }
    }
    let report = load.finish_on("s6u0").none_failed();
    assert_eq!(report.versions().len(), 6, "{report:?}");
}

/// The most containers that ran at once in the last rollout, by the engine's events.
fn peak(host: &Host) -> i32 {
    let events = host.container_events("hello");
    let changes = events.iter().map(|(_, action)| if action == "start" { 1 } else { -1 });
    counts_in_last_rollout(changes.collect()).into_iter().max().unwrap()
}

/// The engine knows nothing of readiness, so this goes by the agent's events. A replica counts from
/// its first good check until it has drained.
fn lowest_ready(project: &Project) -> i32 {
    let kinds = project.column("events --tail 200", "kind");
    let changes = kinds.iter().filter_map(|kind| match kind.as_str().unwrap() {
        "ready" => Some(1),
        "removed" => Some(-1),
        "unready" | "exited" | "lost" => panic!("a replica failed: {kinds:?}"),
        _ => None,
    });
    counts_in_last_rollout(changes.collect()).into_iter().min().unwrap()
}

/// The count after each change. A rollout adds and takes away each replica once.
fn counts_in_last_rollout(changes: Vec<i32>) -> Vec<i32> {
    let mut counts = vec![REPLICAS];
    for change in &changes[changes.len() - 2 * REPLICAS as usize..] {
        counts.push(counts.last().unwrap() + change);
    }
    assert_eq!(counts.last(), Some(&REPLICAS), "{changes:?}");
    counts
}
