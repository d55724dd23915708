//! Measures what the agent and the proxy use while idle, against the engine.

use std::thread;
use std::time::{Duration, Instant};

use cutover_testkit::{Host, Probe, until};

use crate::boot;
use crate::page::{MEGABYTES, PERCENT, Report, Target};
use crate::process::Process;
use crate::sampling::rounds;

const REPLICAS: usize = 10;
/// Six of these hold one of the agent's full resyncs.
const WINDOW: Duration = Duration::from_secs(10);

pub fn measure(samples: usize) -> Report {
    let fleet = boot(1);
    let host = &fleet.hosts[0];
    fleet.project("hello").set("replicas", REPLICAS).deploy("v1").ok();
    let probe = Probe::start(&host.endpoint("hello"));
    until("every replica has served", || probe.reached(REPLICAS).is_some());
    drop(probe);
    thread::sleep(Duration::from_secs(3));

    let engine = processes(host, "pidof dockerd containerd");
    let parts = [own(host, "agent"), own(host, "proxy"), engine];
    let sums = |figure: &dyn Fn(&Process) -> f64| {
        parts.each_ref().map(|processes| processes.iter().map(figure).sum::<f64>())
    };
    let megabytes = |field| sums(&|process| process.megabytes(field).unwrap());
    let (start, before) = (Instant::now(), sums(&Process::cpu_seconds));
    let resident = rounds(samples, |_| {
        thread::sleep(WINDOW);
        megabytes("VmRSS")
    });
    let (after, seconds) = (sums(&Process::cpu_seconds), start.elapsed().as_secs_f64());
    let cpu = [0, 1, 2].map(|part| (after[part] - before[part]) / seconds * 100.0);
    let [resident, anonymous, cpu] = [resident.map(|it| it.worst), megabytes("RssAnon"), cpu]
        .map(|[agent, proxy, engine]| [agent, proxy, agent + proxy, engine]);

    let mut report = Report::default();
    let names = ["Agent", "Proxy", "Agent and proxy", "dockerd and containerd"];
    let row = |at: usize| {
        let [resident, anonymous] = [resident, anonymous].map(|it| MEGABYTES.show(it[at]));
        [names[at].to_owned(), resident, anonymous, PERCENT.show(cpu[at])]
    };
    report.table(["Process", "Resident", "Of that, not of files", "Of a core"], (0..4).map(row));
    for (title, unit, figures) in
        [("Resident memory", MEGABYTES, resident), ("Share of a core", PERCENT, cpu)]
    {
        let bars: Vec<_> = names.into_iter().zip(figures).collect();
        report.bars(title, unit, &bars[..3], &bars[3..]);
    }
    report.target(Target::under(30.0, MEGABYTES, "Agent and proxy, resident", resident[2]));
    report.target(Target::under(1.0, PERCENT, "Agent and proxy, of a core", cpu[2]));
    report
}

/// All that run in one of cutover's own containers.
fn own(host: &Host, kind: &str) -> Vec<Process> {
    processes(host, &format!("docker top {} -o pid | tail -n +2", host.own_container(kind)))
}

fn processes(host: &Host, listing: &str) -> Vec<Process> {
    let pids = host.run(listing);
    assert!(!pids.is_empty(), "`{listing}` found no process");
    pids.split_whitespace().map(|pid| Process::on(host, pid)).collect()
}
