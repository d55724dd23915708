//! The proxy beside HAProxy and nginx: `cargo bench --bench proxy [-- SCENARIO...]`.
//!
//! Each proxy has one core. The app, which is nginx, and the load share the others. A rate is
//! requests for each second of the proxy's own CPU time, so it holds where the load cannot fill the
//! core. The three take turns, and each figure is the median of its rounds.
//!
//! `ROUNDS` and `SECONDS_EACH` set the length, and `CUTOVER_BINARY` measures another build.

mod load;
mod servers;

use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use cutover_testkit::{Endpoint, Fleet, memory_kib, raise_file_limit};

use crate::load::{Load, SCENARIOS, Sample, Scenario};
use crate::servers::{Bench, Contender};

const IDLE: &str = "idle";
const IDLE_CONNECTIONS: usize = 10_000;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let known: Vec<_> = SCENARIOS.iter().map(|it| it.name).chain([IDLE]).collect();
    let chosen: Vec<_> = env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("`{unknown}` is not a scenario: choose from {}.", known.join(", "));
        return ExitCode::FAILURE;
    }
    let is_chosen = |name| chosen.is_empty() || chosen.iter().any(|it| it == name);
    Fleet::install(&["haproxy", "nginx-light", "nghttp2-client", "openssl", "wrk"]);
    raise_file_limit();

    let binary = env::var("CUTOVER_BINARY").unwrap_or(env!("CARGO_BIN_EXE_cutover").to_owned());
    let bench = Bench::start(binary);
    let (rounds, seconds) = (setting("ROUNDS", 3), setting("SECONDS_EACH", 3));
    println!("{}; medians of {rounds} rounds of {seconds} s.\n", bench.describe());
    println!("| Scenario | Figure | cutover | HAProxy | nginx |\n|---|---|--:|--:|--:|");
    if is_chosen(IDLE) {
        let figures = bench.contenders().map(|contender| idle_megabytes(&contender));
        print_row("10,000 idle connections", "resident MB", figures, 0);
    }
    for scenario in SCENARIOS.iter().filter(|it| is_chosen(it.name)) {
        compare(&bench, scenario, rounds, seconds);
    }
    ExitCode::SUCCESS
}

fn setting(name: &str, default: u32) -> u32 {
    env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

fn compare(bench: &Bench, scenario: &Scenario, rounds: u32, seconds: u32) {
    let contenders = bench.contenders();
    let load = Load { bench, scenario };
    for contender in &contenders {
        load.run(contender, seconds.min(2));
    }
    let round = |_| contenders.each_ref().map(|contender| load.run(contender, seconds));
    let samples: Vec<[Sample; 3]> = (0..rounds).map(round).collect();
    let medians = |figure: fn(&Sample) -> f64| {
        [0, 1, 2].map(|column| {
            let mut figures: Vec<_> = samples.iter().map(|round| figure(&round[column])).collect();
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        })
    };
    print_row(scenario.title, "requests/s for each core", medians(|it| it.rate_for_each_core), 0);
    print_row("", "p99, ms", medians(|it| it.p99.as_secs_f64() * 1000.0), 2);
}

/// Each connection has made one request.
fn idle_megabytes(contender: &Contender) -> f64 {
    let endpoint = Endpoint::new(contender.plain.address(), "app.test");
    let mut connections = Vec::new();
    while connections.len() < IDLE_CONNECTIONS {
        let mut batch: Vec<_> = (0..50).map(|_| endpoint.connect().unwrap()).collect();
        batch.iter_mut().for_each(|it| it.send_head("GET", "/", "Accept: */*").unwrap());
        batch.iter_mut().for_each(|it| assert_eq!(it.read_reply().unwrap().status, 200));
        connections.append(&mut batch);
    }
    thread::sleep(Duration::from_secs(3));
    let resident = memory_kib(contender.pid(), "VmRSS");
    assert_eq!(connections[0].request("GET", "/", b"").unwrap().status, 200);
    resident as f64 * 1024.0 / 1e6
}

fn print_row(scenario: &str, figure: &str, [ours, haproxy, nginx]: [f64; 3], decimals: usize) {
    println!(
        "| {scenario} | {figure} | {ours:.decimals$} | {haproxy:.decimals$} | {nginx:.decimals$} |"
    );
}
