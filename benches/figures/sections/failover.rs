//! Measures a failover, from a host's power cut until all replicas answer on the others.
//!
//! The slow case is where that host is etcd's leader, since the next renews all leases.

use std::time::Instant;

use cutover_testkit::{Fleet, Host, Load, Probe, until, until_eq};

use crate::boot;
use crate::page::{Report, SECONDS};
use crate::sampling::rounds;

pub fn measure(samples: usize) -> Report {
    let fleet = boot(3);
    fleet.etcd_image();
    let mut project = fleet.project("hello");
    project.set("placement", "spread").set("replicas", 6).deploy("v1").ok();
    project.run(&format!("cluster init --image {}", Fleet::ETCD_IMAGE)).ok();
    let time = |cuts_leader: bool| {
        until_eq(|| project.run("status --check").code, Some(0));
        let (leader, followers) = fleet.etcd_leader(&project);
        let victim = if cuts_leader { leader } else { followers[0] };
        let others = fleet.hosts.iter().filter(|host| host.name != victim.name);
        let endpoints: Vec<_> = others.map(|host: &Host| host.endpoint("hello")).collect();
        let (load, start) = (Load::quick(&endpoints), Instant::now());
        victim.power_off();
        let probes: Vec<_> = endpoints.iter().map(Probe::start).collect();
        until("six replicas answer", || probes.iter().all(|probe| probe.reached(3).is_some()));
        let end = probes.iter().filter_map(|probe| probe.reached(3)).max().unwrap();
        load.finish_on("v1").none_failed();
        victim.boot();
        until_eq(|| project.run("cluster status").code, Some(0));
        (end - start).as_secs_f64()
    };
    let [follower, leader] = rounds(samples, |_| [time(false), time(true)]);

    let (mut report, unit) = (Report::default(), SECONDS.to_places(1));
    let roles = [("Follower", follower), ("Leader", leader)];
    let rows = roles.map(|(role, it)| [role.to_owned(), unit.show(it.median), unit.show(it.worst)]);
    report.table(["The lost host is etcd's", "Median", "Worst"], rows);
    let title = "Failover, by the lost host's role in etcd";
    report.bars(title, unit, &roles.map(|(role, it)| (role, it.median)), &[]);
    report
}
