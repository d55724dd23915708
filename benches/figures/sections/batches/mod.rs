//! Measures a rollout of three hosts behind HAProxy, one at a time, against an Ansible playbook.

use cutover_testkit::{Fleet, Haproxy, Load, Outcome, until_eq};

use crate::boot;
use crate::page::{RATIO, Report, SECONDS};
use crate::sampling::{time, warm_medians};

const INVENTORY: &str = "[web]\nh[1:3]\n[balancers]\nh4\n[all:vars]\nansible_user=root\n\
                         ansible_python_interpreter=/usr/bin/python3\n";
/// Ansible at its fastest: no facts, pipelining, and connections that are kept within a run.
const SETTINGS: &str = "[defaults]\ngathering = explicit\ninventory = hosts.ini\n\
                        [ssh_connection]\npipelining = true\n\
                        ssh_args = -o ControlMaster=auto -o ControlPersist=60s\n";

pub fn measure(samples: usize) -> Report {
    Fleet::install(&["ansible"]);
    // Each side needs port 80 of its hosts, so each has a fleet.
    let fleets = [boot(4), boot(4)];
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

    let [ours, theirs] = warm_medians(samples, |round| {
        let version = format!("v{round}");
        let under_load = |side: usize, roll: &mut dyn FnMut() -> Outcome| {
            until_eq(|| balancers[side].states(), ["UP"; 3]);
            let load = Load::quick(&[balancers[side].endpoint()]);
            let seconds = time(|| roll().ok());
            load.finish_on(&version).none_failed();
            seconds
        };
        let playbook = format!("LC_ALL=C.UTF-8 ansible-playbook roll.yml -e version={version}");
        let times = [
            under_load(0, &mut || ours.deploy(&version)),
            under_load(1, &mut || theirs.sh(&playbook)),
        ];
        // cutover logs in afresh for each deploy, and so must the next run.
        theirs.sh("for it in ~/.ansible/cp/*; do ssh -S \"$it\" -O exit any; done").ok();
        times
    });

    let mut report = Report::default();
    let row = [SECONDS.show(ours), SECONDS.show(theirs), RATIO.show(theirs / ours)];
    report.table(["cutover", "`ansible-playbook`", "Times as fast"], [row]);
    let title = "Three hosts behind HAProxy, one at a time";
    report.bars(title, SECONDS, &[("cutover", ours)], &[("Ansible", theirs)]);
    report
}
