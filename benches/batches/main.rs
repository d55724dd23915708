//! Times a rollout of three hosts behind HAProxy, one at a time, beside the playbook that does the
//! same: `cargo bench --bench batches`. `SAMPLES` sets how many of each are taken, in turn.

use std::time::Instant;

use cutover_testkit::bench::{self, median};
use cutover_testkit::{Artifacts, Fleet, Haproxy, Load, until_eq};

const ARTIFACTS: Artifacts =
    Artifacts { cutover: env!("CARGO_BIN_EXE_cutover"), cache: env!("CARGO_TARGET_TMPDIR") };

const INVENTORY: &str = "[web]\nh[1:3]\n[balancers]\nh4\n[all:vars]\nansible_user=root\n\
                         ansible_python_interpreter=/usr/bin/python3\n";
/// Ansible at its fastest: no facts, pipelining, and connections that are kept within a run.
const SETTINGS: &str = "[defaults]\ngathering = explicit\ninventory = hosts.ini\n\
                        [ssh_connection]\npipelining = true\n\
                        ssh_args = -o ControlMaster=auto -o ControlPersist=60s\n";

fn main() {
    let samples = bench::begin(5);
    Fleet::install(&["ansible"]);
    // Each side needs port 80 of its hosts, so each has a fleet.
    let fleets = [Fleet::boot(ARTIFACTS, 4), Fleet::boot(ARTIFACTS, 4)];
    let balancers = fleets
        .each_ref()
        .map(|it| Haproxy::start(&it.hosts[3], &it.hosts[..3], "hello", "/health"));
    let [mut ours, theirs] = fleets.each_ref().map(|fleet| fleet.project("hello"));

    ours.set("hosts", "[h1, h2, h3]").set("ssh.user", "root").set("rollout.serial", 1);
    ours.set("load_balancer.haproxy", "{delegate_to: h4, backend: web}");
    theirs.write("hosts.ini", INVENTORY);
    theirs.write("ansible.cfg", SETTINGS);
    theirs.write("roll.yml", include_str!("roll.yml"));
    for (number, host) in fleets[1].hosts[..3].iter().enumerate() {
        host.run(&format!(
            "docker run -d --name hello -p 80:80 -e VERSION={number} {}",
            Fleet::IMAGE
        ));
    }
    ours.deploy("first").ok();

    let mut times = [Vec::new(), Vec::new()];
    // The first pair warms the caches, and is not counted.
    for sample in 0..=samples {
        let version = format!("v{sample}");
        let mut time = |side: usize, roll: &mut dyn FnMut()| {
            until_eq(|| balancers[side].states(), ["UP"; 3]);
            let (load, start) = (Load::quick(&[balancers[side].endpoint()]), Instant::now());
            roll();
            times[side].extend((sample > 0).then(|| start.elapsed()));
            load.finish_on(&version).none_failed();
        };
        time(0, &mut || drop(ours.deploy(&version).ok()));
        let playbook = format!("LC_ALL=C.UTF-8 ansible-playbook roll.yml -e version={version}");
        time(1, &mut || drop(theirs.sh(&playbook).ok()));
        // cutover logs in afresh for each deploy, and so must the next run.
        theirs.sh("for it in ~/.ansible/cp/*; do ssh -S \"$it\" -O exit any; done").ok();
    }

    let [ours, theirs] = times.map(median);
    println!("| cutover | ansible-playbook | Times as fast |\n|--:|--:|--:|");
    println!("| {ours:.2} s | {theirs:.2} s | {:.2} |", theirs / ours);
}
