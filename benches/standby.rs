//! Times a rollback from standby beside the bare SSH connection: `cargo bench --bench standby`.
//!
//! Both sides run in one fleet, sample by sample in turn. The target is at most 100 ms between them.
//! `SAMPLES` sets how many of each are taken.

use std::thread;
use std::time::{Duration, Instant};

use cutover_testkit::bench::{self, median};
use cutover_testkit::{Artifacts, Fleet, Host, until};

const ARTIFACTS: Artifacts =
    Artifacts { cutover: env!("CARGO_BIN_EXE_cutover"), cache: env!("CARGO_TARGET_TMPDIR") };
const REPLICAS: usize = 3;

fn main() {
    let samples = bench::begin(15);
    let fleet = Fleet::boot(ARTIFACTS, 3);

    println!("| Hosts | Rollback from standby | `ssh HOST true` | Difference |");
    println!("|--:|--:|--:|--:|");
    for count in [1, 3] {
        compare(&fleet, &fleet.hosts[..count], samples);
    }
}

fn compare(fleet: &Fleet, hosts: &[Host], samples: usize) {
    let service = format!("on{}", hosts.len());
    let targets: Vec<_> = hosts.iter().map(|host| format!("root@{}", host.name)).collect();
    let mut project = fleet.project(&service);
    project.set("hosts", format!("[{}]", targets.join(", ")));
    project.set("replicas", REPLICAS).set("rollout.standby", "30m").deploy("good").ok();
    let start = |target| format!("ssh {target} true & jobs=\"$jobs $!\"\n");
    let connect =
        targets.iter().map(start).collect::<String>() + "for job in $jobs; do wait $job; done";

    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for sample in 0..=samples {
        project.deploy(&format!("r{sample}")).ok().says("standby:");
        settle(hosts, &service, 2 * REPLICAS);
        bare.push(time(|| drop(project.sh(&connect).ok())));
        settle(hosts, &service, 2 * REPLICAS);
        ours.push(time(|| drop(project.run("rollback").ok().never_says("starting"))));
        for host in hosts {
            assert_eq!(host.endpoint(&service).version(), "good");
        }
        settle(hosts, &service, REPLICAS);
    }
    // The first pair warms the caches, and is not counted.
    let (ours, bare) = (1000.0 * median(ours.drain(1..)), 1000.0 * median(bare.drain(1..)));
    println!("| {} | {ours:.0} ms | {bare:.0} ms | {:+.0} ms |", hosts.len(), ours - bare);
}

fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// What one step leaves for later must not be charged to the next.
fn settle(hosts: &[Host], service: &str, count: usize) {
    for host in hosts {
        until("no replica is leaving", || host.replicas(service).len() == count);
        host.run("sync -f /root");
    }
    thread::sleep(Duration::from_millis(300));
}
