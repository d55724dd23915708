//! Runs one round: two commands, one fault, and then a retry of the commands that failed.

use std::thread::sleep;
use std::time::{Duration, Instant};

use cutover_testkit::{Host, Load, Outcome, assert_no_marker};
use fastrand::Rng;

use super::Counts;
use super::fault::Fault;
use super::invariants::{nothing_else_is_touched, the_exit_codes_are_true};
use super::operation::Operation;
use super::setup::{SERVICE, Setup};

/// Longer than a lease lasts in silence.
const LONG_FAULT: Duration = Duration::from_secs(24);
/// A host that has lost its power ends no connection.
const PATIENCE_WITH_THE_STRUCK: Duration = Duration::from_secs(5);

/// `story` gets the plan, then each command's outcome.
pub fn play(
    setup: &mut Setup,
    seed: u64,
    fault: Fault,
    counts: &mut Counts,
    story: &mut Vec<String>,
) {
    let mut rng = Rng::with_seed(seed);
    let victim = rng.usize(..setup.fleet.hosts.len());
    let operations = ["a", "b"].map(|letter| Operation::draw(&mut rng, format!("r{seed}{letter}")));
    let flags = if rng.u8(..3) == 0 { "" } else { "--wait-lock 60s" };
    let [gap, fault_delay] = [0.3, 1.0].map(|most| setup.pace.mul_f64(most * rng.f64()));
    let length = match rng.u8(..10) {
        0 if fault == Fault::Cable => LONG_FAULT,
        _ => Duration::from_millis(rng.u64(..3000)),
    };
    let has_slow_posts = rng.u8(..4) == 0;
    story.push(format!(
        "{fault:?} on h{} after {fault_delay:.2?} for {length:.2?}; {operations:?}, {gap:.2?} apart {flags}",
        victim + 1
    ));

    let mut endpoints = setup.fleet.endpoints(SERVICE);
    if fault.stops_traffic() {
        endpoints[victim] = endpoints[victim].clone().within(PATIENCE_WITH_THE_STRUCK);
    }
    let load = if has_slow_posts { Load::with_slow_posts } else { Load::quick }(&endpoints);
    let first = operations[0].start(&mut setup.operators[0], flags);
    sleep(gap);
    let commands = [first, operations[1].start(&mut setup.operators[1], flags)];
    sleep(fault_delay);
    load.report().none_failed();
    let host = &setup.fleet.hosts[victim];
    fault.strike(host, &commands[rng.usize(..2)]);
    if fault.lasts() {
        sleep(length);
    }
    fault.hint(host);
    counts.add(format!("faults: {fault:?}"), 1);

    let outcomes = commands.map(|command| command.finish());
    let ended: Vec<_> = operations.iter().zip(&outcomes).collect();
    ended
        .iter()
        .for_each(|(operation, outcome)| record("first", operation, outcome, counts, story));
    the_exit_codes_are_true(setup, &ended);
    let excused = fault.stops_traffic().then(|| &setup.fleet.hosts[victim]);
    check_load(load, excused, counts);

    let load = Load::quick(&setup.fleet.endpoints(SERVICE));
    let unfinished =
        ended.iter().filter(|(operation, it)| it.code != Some(0) && !operation.is_sick());
    for (operation, _) in unfinished {
        run_again(setup, operation, counts, story);
    }
    nothing_else_is_touched(setup);
    check_load(load, None, counts);
}

/// It waits for no lock.
fn run_again(
    setup: &mut Setup,
    operation: &Operation,
    counts: &mut Counts,
    story: &mut Vec<String>,
) {
    let start = Instant::now();
    let outcome = operation.start(&mut setup.operators[0], "").finish();
    record("again", operation, &outcome, counts, story);
    let has_nowhere_to_go = outcome.json()["error"]["code"] == "no_such_revision";
    assert!(outcome.code == Some(0) || has_nowhere_to_go, "the rerun did not finish the job");
    if let Operation::Deploy { version, .. } = operation {
        setup.pace = (setup.pace * 3 + start.elapsed()) / 4;
        for endpoint in setup.fleet.endpoints(SERVICE) {
            assert_eq!(&endpoint.version(), version, "at exit 0, on {}", endpoint.address);
        }
    }
    the_exit_codes_are_true(setup, &[(operation, &outcome)]);
}

fn record(
    try_: &str,
    operation: &Operation,
    end: &Outcome,
    counts: &mut Counts,
    story: &mut Vec<String>,
) {
    story.push(end.to_string());
    assert_no_marker(&end.printed());
    let code = end.code.map_or("killed".to_owned(), |code| format!("exit {code}"));
    counts.add(format!("commands, {try_}: {}, {code}", operation.name()), 1);
}

fn check_load(load: Load, excused: Option<&Host>, counts: &mut Counts) {
    let mut report = load.finish();
    let failed = report.failures.len();
    if let Some(host) = excused {
        report.failures.retain(|failure| !failure.contains(&format!(" to {}:", host.address)));
    }
    counts.add("requests", report.answers.values().sum::<usize>() + failed);
    counts.add("requests failed on the host that was cut", failed - report.failures.len());
    counts.add("requests failed otherwise", report.failures.len());
    report.none_failed();
}
