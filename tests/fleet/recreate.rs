//! Tests that with `rollout.recreate`, two revisions never run at once, on any path.

use cutover_testkit::{Fleet, Project, USER};

use crate::ARTIFACTS;

/// Notes its start and its end. It is slow to stop where the host says so, and fails where that has
/// a file for its version.
const SCRIPT: &str = r#"note() { echo "$(busybox cut -d' ' -f1 /proc/uptime) $1 $VERSION" >>/host/log; }
note start
trap 'test -e /host/slow && busybox sleep 1; note stop; exit' TERM
if test -e /host/fail-$VERSION; then busybox sleep 1; note stop; exit 1; fi
/app & wait"#;

#[track_caller]
fn assert_no_overlap(fleet: &Fleet) {
    let logs: Vec<_> = fleet.hosts.iter().map(|host| host.run("cat /srv/log")).collect();
    let mut notes: Vec<Vec<_>> =
        logs.iter().flat_map(|log| log.lines()).map(|line| line.split(' ').collect()).collect();
    let time = |note: &[&str]| note[0].parse::<f64>().unwrap();
    notes.sort_by(|a, b| time(a).total_cmp(&time(b)));
    let mut running = Vec::new();
    for note in &notes {
        if note[1] == "start" {
            assert!(running.iter().all(|version| *version == note[2]), "{note:?} in {notes:?}");
            running.push(note[2]);
        } else {
            running.pop();
        }
    }
}

pub fn no_path_starts_a_replica_before_the_other_revision_has_stopped_on_all_hosts() {
    let fleet = Fleet::boot(ARTIFACTS, 2);
    let mut project = fleet.project("hello");
    project.set("command", serde_json::json!(["sh", "-c", SCRIPT])).set("volumes", "[/srv:/host]");
    project.set("rollout.recreate", true).deploy("v1").ok();
    fleet.hosts[0].run("touch /srv/slow");
    fleet.hosts[1].run("touch /srv/fail-bad");
    let runs = |project: &Project, version: &str| {
        assert_no_overlap(&fleet);
        assert_eq!(project.column("status", "revision"), [version; 2]);
    };

    project
        .var("VERSION", "some")
        .run("deploy --limit h1")
        .exits(2)
        .says(&format!("leaves out {USER}@h2"));
    project.run("plan --limit h1").exits(2).says(&format!("leaves out {USER}@h2"));
    project.deploy("bad").exits(1);
    runs(&project, "v1");

    project.set("steps.before_host", "[{run: 'true'}]").set("rollout.forks", 1);
    project.set("rollout.strategy", "free").deploy("bad").exits(1);
    runs(&project, "v1");
    project.deploy("v2").ok();
    project.run("rollback").ok();
    runs(&project, "v1");

    // This one fails after its commit.
    project.set("steps.after_batch", "[{run: 'false'}]").deploy("v3").exits(1);
    runs(&project, "v1");
}
