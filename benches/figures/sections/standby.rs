//! Measures a rollback from standby, against the bare SSH connection.

use cutover_testkit::{Fleet, Host};

use crate::boot;
use crate::deployment::Deployment;
use crate::page::{MILLISECONDS, Report, Target};
use crate::sampling::{time, warm_medians};

const REPLICAS: usize = 3;

pub fn measure(samples: usize) -> Report {
    let (fleet, mut report) = (boot(3), Report::default());
    let rows = [(1, "1 host"), (3, "3 hosts")].map(|(count, hosts)| {
        let [ours, bare] = compare(&fleet, &fleet.hosts[..count], samples).map(|it| it * 1000.0);
        let what = format!("Rollback on {hosts}, beyond the connection");
        report.target(Target::at_most(100.0, MILLISECONDS, &what, ours - bare));
        let title = format!("Rollback from standby on {hosts}");
        report.bars(&title, MILLISECONDS, &[("cutover", ours)], &[("ssh HOST true", bare)]);
        let [ours, bare, difference] = [ours, bare, ours - bare].map(|it| MILLISECONDS.show(it));
        [count.to_string(), ours, bare, difference]
    });
    report.table(["Hosts", "`rollback`", "The SSH connection alone", "Difference"], rows);
    report
}

fn compare(fleet: &Fleet, hosts: &[Host], samples: usize) -> [f64; 2] {
    let mut deployment = Deployment::new(fleet, hosts, &format!("on{}", hosts.len()));
    deployment.project.set("replicas", REPLICAS).set("rollout.standby", "30m").deploy("good").ok();
    warm_medians(samples, |round| {
        deployment.project.deploy(&format!("r{round}")).ok().says("standby:");
        deployment.settle(2 * REPLICAS);
        let bare = deployment.ssh("true");
        deployment.settle(2 * REPLICAS);
        let ours = time(|| deployment.project.run("rollback").ok().never_says("starting"));
        for host in hosts {
            assert_eq!(host.endpoint(&deployment.service).version(), "good");
        }
        deployment.settle(REPLICAS);
        [ours, bare]
    })
}
