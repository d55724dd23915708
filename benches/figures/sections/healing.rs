//! Measures healing, against the engine's own restarts on the same host.

use std::thread;
use std::time::Instant;

use cutover_testkit::{Endpoint, Fleet, Host, Probe, until};

use crate::boot;
use crate::deployment::STEADY;
use crate::page::{RATIO, Report, SECONDS};
use crate::sampling::rounds;

/// Each has one replica, so that no other can answer for it.
const SERVICES: [&str; 3] = ["crashed", "killed", "removed"];
const WIDE: usize = 7;

pub fn measure(samples: usize) -> Report {
    let (fleet, mut report) = (boot(1), Report::default());
    for service in SERVICES {
        fleet.project(service).deploy("v1").ok();
    }
    lost_replicas(&fleet.hosts[0], samples, &mut report);
    fleet.project("wide").set("replicas", WIDE).deploy("v1").ok();
    outages(&fleet.hosts[0], samples, &mut report);
    report
}

fn lost_replicas(host: &Host, samples: usize, report: &mut Report) {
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
        time.as_secs_f64()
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
    let [crashed, restarted, killed, removed, run] = rounds(samples, round);
    host.run("docker rm -f peer");

    let rows = [
        ("A crash", crashed, "A crash under `--restart always`", restarted),
        ("`docker kill`", killed, "A crash under `--restart always`", restarted),
        ("`docker rm -f`", removed, "`docker run -d`, until it answers", run),
    ];
    let rows = rows.map(|(fault, ours, peer, theirs)| {
        let title = fault.replace('`', "");
        report.bars(
            &title,
            SECONDS,
            &[("cutover", ours.median)],
            &[("Docker alone", theirs.median)],
        );
        [
            fault.to_owned(),
            SECONDS.show(ours.median),
            SECONDS.show(ours.worst),
            peer.to_owned(),
            SECONDS.show(theirs.median),
            SECONDS.show(theirs.worst),
            RATIO.show(ours.median / theirs.median),
        ]
    });
    report.table(["Fault", "Median", "Worst", "Peer", "Median", "Worst", "Ratio"], rows);
}

/// The clock starts when a stream from the container breaks, so the fault's own command is not timed.
fn gap(host: &Host, name: &str, front: &Endpoint, fault: &(dyn Fn(&str) + Sync)) -> f64 {
    host.run("sync -f /root");
    let mut stream = host.direct(name).events();
    thread::scope(|scope| {
        scope.spawn(|| fault(name));
        while let Ok(Some(_)) = stream.read() {}
        let start = Instant::now();
        (reached(&Probe::start(front), 1) - start).as_secs_f64()
    })
}

fn outages(host: &Host, samples: usize, report: &mut Report) {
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
        [cut.0, cut.1, restart.0, restart.1].map(|time| time.as_secs_f64())
    };
    let [cut, boot, restart, engine] = rounds(samples, round);

    let rows = [("A power cut", cut, boot), ("A restart of the engine", restart, engine)];
    let rows = rows.map(|(fault, ours, before)| {
        let engine = [("The engine's start", before.median)];
        report.bars(fault, SECONDS, &[("cutover, after the engine", ours.median)], &engine);
        let [median, worst, before] =
            [ours.median, ours.worst, before.median].map(|it| SECONDS.show(it));
        [fault.to_owned(), median, worst, before]
    });
    report.table(["Fault of the host", "Median", "Worst", "The engine's start, before that"], rows);
}

fn reached(probe: &Probe, replicas: usize) -> Instant {
    until("the replicas answer", || probe.reached(replicas).is_some());
    probe.reached(replicas).unwrap()
}
