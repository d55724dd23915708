//! Times cutover beside the bare commands that it stands for: `cargo bench --bench redeploy`.
//!
//! Both sides run in one fleet, sample by sample in turn, so that the ratios hold even where the
//! times do not. `SAMPLES` sets how many of each are taken.

use std::thread;
use std::time::{Duration, Instant};

use cutover_testkit::bench::{self, median};
use cutover_testkit::{Artifacts, Fleet, Host, until};

const ARTIFACTS: Artifacts =
    Artifacts { cutover: env!("CARGO_BIN_EXE_cutover"), cache: env!("CARGO_TARGET_TMPDIR") };

fn main() {
    let samples = bench::begin(15);
    let fleet = Fleet::boot(ARTIFACTS, 3);

    println!("| Command | Hosts | cutover | Bare commands | Their time | Ratio |");
    println!("|---|--:|--:|---|--:|--:|");
    for count in [1, 3] {
        compare(&fleet, &fleet.hosts[..count], samples);
    }
}

fn compare(fleet: &Fleet, hosts: &[Host], samples: usize) {
    let service = format!("on{}", hosts.len());
    let targets: Vec<_> = hosts.iter().map(|host| format!("root@{}", host.name)).collect();
    let mut project = fleet.project(&service);
    project.set("hosts", format!("[{}]", targets.join(", ")));
    project.run("deploy --rev first").ok();
    for host in hosts {
        host.run(&format!("docker run -d --name {service}-0 {}", Fleet::IMAGE));
    }

    let ssh = |command: &str| {
        let start = |target| format!("ssh {target} '{command}' & jobs=\"$jobs $!\"\n");
        let script: String = targets.iter().map(start).collect();
        project.sh(&(script + "for job in $jobs; do wait $job; done")).ok();
    };
    let time = |work: &dyn Fn()| {
        settle(hosts, &service);
        let start = Instant::now();
        work();
        start.elapsed()
    };
    let row = |name: &str, bare_name: &str, ours: &dyn Fn(usize), bare: &dyn Fn(usize)| {
        // The first pair warms the caches, and is not counted.
        let pairs = (0..=samples).map(|n| (time(&|| ours(n)), time(&|| bare(n))));
        let pairs: Vec<_> = pairs.collect();
        let ours = median(pairs[1..].iter().map(|pair| pair.0));
        let bare = median(pairs[1..].iter().map(|pair| pair.1));
        let (count, ratio) = (hosts.len(), ours / bare);
        println!("| {name} | {count} | {ours:.2} s | `{bare_name}` | {bare:.2} s | {ratio:.2} |");
    };

    let redeploy = |n| drop(project.run(&format!("deploy --rev r{n}")).ok().says("stop-old ok"));
    let replace = |n| {
        let run = format!("/usr/bin/docker run -d --name {service}-{} {}", n + 1, Fleet::IMAGE);
        ssh(&format!("{run} && /usr/bin/docker stop {service}-{n}"));
    };
    row(
        "Redeploy of one replica",
        "ssh HOST 'docker run -d … && docker stop …'",
        &redeploy,
        &replace,
    );

    let same = format!("deploy --rev r{samples}");
    let unchanged = |_| drop(project.run(&same).ok().says("(no change)"));
    row("Deploy with no change", "ssh HOST true", &unchanged, &|_| ssh("true"));
    row("Status", "ssh HOST true", &|_| drop(project.run("status").ok()), &|_| ssh("true"));
}

/// What one sample leaves for later must not be charged to the next.
fn settle(hosts: &[Host], service: &str) {
    for host in hosts {
        until("the old replica is gone", || host.replicas(service).len() == 1);
        host.run("docker container prune --force --filter 'label!=cutover.kind'; sync -f /root");
    }
    thread::sleep(Duration::from_millis(300));
}
