//! Counts the round trips of a plain deploy, and measures what they cost on a slow link.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use cutover_protocol::call::{Answer, Body, Call};
use cutover_testkit::Fleet;

use crate::deployment::Deployment;
use crate::page::{COUNT, RATIO, Report, SECONDS, Target};
use crate::sampling::warm_medians;
use crate::{boot, relay};

const LATENCY: Duration = Duration::from_millis(100);

pub fn measure(samples: usize) -> Report {
    let fleet = boot(1);
    let mut deployment = Deployment::running(&fleet, &fleet.hosts, "hello");
    let [near, bare_near, far, bare_far] = warm_medians(samples, |_| {
        let [[near, bare_near], [far, bare_far]] = [Duration::ZERO, LATENCY].map(|latency| {
            set_latency(&fleet, latency);
            [deployment.redeploy(), deployment.replace()]
        });
        [near, bare_near, far, bare_far]
    });
    // On a fast link, an answer could overtake a call that never waited for it.
    set_latency(&fleet, LATENCY);
    let trips = round_trips(&record_a_redeploy(deployment));

    let mut report = Report::default();
    let rows = [(Duration::ZERO, near, bare_near), (LATENCY, far, bare_far)];
    let rows = rows.map(|(latency, ours, bare)| {
        let latency = format!("{} ms", latency.as_millis());
        let title = format!("Redeploy, with {latency} added to each round trip");
        report.bars(&title, SECONDS, &[("cutover", ours)], &[("Bare commands", bare)]);
        [latency, SECONDS.show(ours), SECONDS.show(bare), RATIO.show(ours / bare)]
    });
    report.table(["Latency", "cutover", "Bare commands", "Ratio"], rows);
    let calls: Vec<_> = trips.iter().map(|calls| calls.join(" with ")).collect();
    report.paragraph(format!("The round trips are for {}.", calls.join(", ")));
    let what = "Round trips on an open connection";
    report.target(Target::at_most(5.0, COUNT, what, trips.len() as f64));
    report
}

fn set_latency(fleet: &Fleet, latency: Duration) {
    let settings = format!("ProxyCommand {}\n", relay::delaying(latency));
    fs::write(fleet.home().join(".ssh/config"), settings).unwrap();
}

fn record_a_redeploy(mut deployment: Deployment) -> String {
    let project = &mut deployment.project;
    let (log, programs) = (project.path("lines.log"), project.path("bin"));
    project.write("bin/ssh", &relay::recording(&log));
    project.sh("chmod +x bin/ssh").ok();
    project.env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
    deployment.redeploy();
    fs::read_to_string(log).unwrap()
}

/// The calls of each round trip. A call belongs to the trip after the latest that had ended when it was
/// made, so calls that travel together count once.
fn round_trips(log: &str) -> Vec<Vec<String>> {
    let connections = log.lines().filter(|line| *line == cutover_protocol::bridge::MARKER).count();
    assert_eq!(connections, 1, "expected one connection:\n{log}");
    let (mut trips, mut open, mut ended) = (Vec::<Vec<_>>::new(), BTreeMap::new(), 0);
    for line in log.lines() {
        if let Ok(Call { id, request }) = serde_json::from_str(line) {
            let method = request.as_object().unwrap().keys().next().unwrap();
            // It only shows that the CLI is there, and nothing waits for it.
            if method == "ping" {
                continue;
            }
            trips.resize(ended + 1, Vec::new());
            trips[ended].push(format!("`{method}`"));
            open.insert(id, ended + 1);
        } else if let Ok(Answer { id, body: Body::Done(_) }) = serde_json::from_str(line) {
            ended = ended.max(open.remove(&id).unwrap_or(0));
        }
    }
    assert!(ended > 0, "no call was answered:\n{log}");
    trips.truncate(ended);
    trips
}
