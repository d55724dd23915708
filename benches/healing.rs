//! Times healing beside what the engine does alone: `cargo bench --bench healing`.
//!
//! Both sides run on one host, sample by sample in turn, so that the ratios hold even where the times
//! do not. `SAMPLES` sets how many of each are taken.

use std::thread;
use std::time::{Duration, Instant};

use cutover_testkit::bench::{self, median};
use cutover_testkit::{Artifacts, Endpoint, Fleet, Host, Probe, until};

const ARTIFACTS: Artifacts =
    Artifacts { cutover: env!("CARGO_BIN_EXE_cutover"), cache: env!("CARGO_TARGET_TMPDIR") };

/// After a shorter run, cutover and Docker both take an exit for a crash loop, and back off.
const STEADY: Duration = Duration::from_secs(11);
/// Each has one replica, so that no other can answer for it.
const SERVICES: [&str; 3] = ["crashed", "killed", "removed"];
const WIDE: usize = 7;

fn main() {
    let samples = bench::begin(15);
    let fleet = Fleet::boot(ARTIFACTS, 1);
    for service in SERVICES {
        fleet.project(service).deploy("v1").ok();
    }

    lost_replicas(&fleet.hosts[0], samples);
    fleet.project("wide").set("replicas", WIDE).deploy("v1").ok();
    outages(&fleet.hosts[0], samples);
}

fn lost_replicas(host: &Host, samples: usize) {
    host.run(&format!("docker run -d --name peer --restart always -p 81:80 {}", Fleet::IMAGE));
    let published = |port| host.endpoint("peer").port(port);
    let crash = |container: &str| drop(host.direct(container).try_get("/exit"));
    let heal = |service: &str, fault: &(dyn Fn(&str) + Sync)| {
        gap(host, &format!("default.{service}.web.v1"), &host.endpoint(service), fault)
    };
    let bare_run = || {
        let (start, probe) = (Instant::now(), Probe::start(&published(82)));
        host.run(&format!("docker run -d --name bare -p 82:80 {}", Fleet::IMAGE));
        let time = reached(&probe, 1) - start;
        host.run("docker rm -f bare");
        time
    };
    let round = |_| {
        thread::sleep(STEADY);
        [
            heal("crashed", &crash),
            gap(host, "peer", &published(81), &crash),
            heal("killed", &|name| drop(host.run(&format!("docker kill {name}")))),
            heal("removed", &|name| drop(host.run(&format!("docker rm -f {name}")))),
            bare_run(),
        ]
    };
    let rounds: Vec<_> = (0..samples).map(round).collect();
    host.run("docker rm -f peer");

    let [crashed, restarted, killed, removed, run] = summarize(&rounds);
    println!("From the end of the only replica's process to an answer through the proxy:\n");
    println!(
        "| Fault | Median | Worst | Docker alone | Its median | Its worst | Ratio of medians |"
    );
    println!("|---|--:|--:|---|--:|--:|--:|");
    for (fault, ours, peer, theirs) in [
        ("Crash", crashed, "`--restart always`, after a crash", restarted),
        ("`docker kill`", killed, "`--restart always`, after a crash", restarted),
        ("`docker rm -f`", removed, "`docker run -d`, until it answers", run),
    ] {
        let ratio = ours.median / theirs.median;
        println!("| {fault} | {} | {peer} | {} | {ratio:.2} |", ours.cells(), theirs.cells());
    }
}

/// The clock starts when a stream from the container breaks, so the fault's own command is not timed.
fn gap(host: &Host, name: &str, front: &Endpoint, fault: &(dyn Fn(&str) + Sync)) -> Duration {
    host.run("sync -f /root");
    let mut stream = host.direct(name).events();
    thread::scope(|scope| {
        scope.spawn(|| fault(name));
        while let Ok(Some(_)) = stream.read() {}
        let start = Instant::now();
        reached(&Probe::start(front), 1) - start
    })
}

fn outages(host: &Host, samples: usize) {
    let counts = || SERVICES.map(|service| (service, 1)).into_iter().chain([("wide", WIDE)]);
    // Probing begins only once the engine answers, so that it does not slow the engine's start.
    let time = |recover: &dyn Fn()| {
        let start = Instant::now();
        recover();
        let engine = Instant::now();
        let probes: Vec<_> =
            counts().map(|(name, count)| (Probe::start(&host.endpoint(name)), count)).collect();
        let last = probes.into_iter().map(|(probe, count)| reached(&probe, count)).max().unwrap();
        (last - engine, engine - start)
    };
    let round = |_| {
        host.power_off();
        let cut = time(&|| host.boot());
        host.stop_engine();
        let restart = time(&|| host.start_engine());
        [cut.0, cut.1, restart.0, restart.1]
    };
    let rounds: Vec<_> = (0..samples).map(round).collect();

    let [cut, boot, restart, engine] = summarize(&rounds);
    let (replicas, services) = (SERVICES.len() + WIDE, SERVICES.len() + 1);
    println!(
        "\nFrom the engine's first answer until all {replicas} replicas of {services} services serve:\n"
    );
    println!("| Outage | Median | Worst | Before that, until the engine answers (median) |");
    println!("|---|--:|--:|--:|");
    for (outage, ours, before) in [("Power cut", cut, boot), ("Engine restart", restart, engine)] {
        println!("| {outage} | {} | {:.2} s |", ours.cells(), before.median);
    }
}

fn reached(probe: &Probe, replicas: usize) -> Instant {
    until("the replicas answer", || probe.reached(replicas).is_some());
    probe.reached(replicas).unwrap()
}

/// In seconds.
#[derive(Clone, Copy)]
struct Summary {
    median: f64,
    worst: f64,
}

impl Summary {
    fn cells(self) -> String {
        format!("{:.2} s | {:.2} s", self.median, self.worst)
    }
}

fn summarize<const N: usize>(rounds: &[[Duration; N]]) -> [Summary; N] {
    std::array::from_fn(|column| {
        let times = rounds.iter().map(|round| round[column]);
        Summary { median: median(times.clone()), worst: times.max().unwrap().as_secs_f64() }
    })
}
