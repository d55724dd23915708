//! Measures a redeploy of one service on a crowded host, against the same on a quiet one.

use std::{slice, thread};

use cutover_testkit::{Fleet, Host};

use crate::boot;
use crate::deployment::Deployment;
use crate::page::{RATIO, Report, SECONDS, Target};
use crate::sampling::warm_medians;

const FEW: usize = 10;
const MANY: usize = 100;
const DEPLOYS_AT_ONCE: usize = 4;

pub fn measure(samples: usize) -> Report {
    let fleet = boot(2);
    let [mut quiet, mut crowded] =
        [(0, FEW), (1, MANY)].map(|(place, count)| fill(&fleet, &fleet.hosts[place], count));
    let [few, many, bare_few, bare_many] = warm_medians(samples, |_| {
        [quiet.redeploy(), crowded.redeploy(), quiet.replace(), crowded.replace()]
    });

    let mut report = Report::default();
    let [among_few, among_many] = [FEW, MANY].map(|count| format!("Among {count} services"));
    let row = |name: &str, few, many| {
        [name.to_owned(), SECONDS.show(few), SECONDS.show(many), RATIO.show(many / few)]
    };
    let rows = [row("cutover", few, many), row("Bare commands", bare_few, bare_many)];
    report.table(["Redeploy by", &among_few, &among_many, "Ratio"], rows);
    let what = format!("Redeploy among {MANY} services, to {FEW}");
    report.target(Target::under(1.2, RATIO, &what, many / few));
    let [ours, bare] =
        ["cutover", "Bare"].map(|name| [FEW, MANY].map(|count| format!("{name}, among {count}")));
    report.bars(
        "Redeploy of one of a host's services",
        SECONDS,
        &[(&ours[0], few), (&ours[1], many)],
        &[(&bare[0], bare_few), (&bare[1], bare_many)],
    );
    report
}

/// Gives a host `count` services, and returns one of them.
fn fill<'a>(fleet: &Fleet, host: &'a Host, count: usize) -> Deployment<'a> {
    let (hosts, name) = (slice::from_ref(host), |number| format!("{}s{number}", host.name));
    let first = Deployment::running(fleet, hosts, &name(0));
    thread::scope(|scope| {
        for start in 1..=DEPLOYS_AT_ONCE {
            scope.spawn(move || {
                for number in (start..count).step_by(DEPLOYS_AT_ONCE) {
                    Deployment::new(fleet, hosts, &name(number)).project.deploy("v1").ok();
                }
            });
        }
    });
    assert_eq!(host.run("docker ps -q -f label=cutover.kind=service").lines().count(), count);
    first
}
