//! Deploys one service, by cutover and by the equivalent bare commands.

use std::thread;
use std::time::Duration;

use cutover_testkit::{Fleet, Host, Project, json, until};

use crate::sampling::time;

/// After a shorter run, cutover and Docker both take an exit for a crash loop, and back off.
pub const STEADY: Duration = Duration::from_secs(11);

pub struct Deployment<'a> {
    pub project: Project,
    pub service: String,
    hosts: &'a [Host],
    revisions: usize,
    bare_containers: usize,
}

impl<'a> Deployment<'a> {
    /// Nothing is deployed yet.
    pub fn new(fleet: &Fleet, hosts: &'a [Host], service: &str) -> Self {
        let mut project = fleet.project(service);
        project.set("hosts", json!(hosts.iter().map(login).collect::<Vec<_>>()));
        Self { project, service: service.to_owned(), hosts, revisions: 0, bare_containers: 0 }
    }

    /// One replica runs on each host, and one container for the bare commands to replace.
    pub fn running(fleet: &Fleet, hosts: &'a [Host], service: &str) -> Self {
        let deployment = Self::new(fleet, hosts, service);
        deployment.project.run(&deployment.last_deploy()).ok();
        for host in hosts {
            host.run(&format!("docker run -d --name {service}-0 {}", Fleet::IMAGE));
        }
        deployment
    }

    /// The arguments that deploy what runs.
    pub fn last_deploy(&self) -> String {
        format!("deploy --rev r{}", self.revisions)
    }

    /// The seconds that a deploy of a new revision takes.
    pub fn redeploy(&mut self) -> f64 {
        self.settle(1);
        self.revisions += 1;
        time(|| self.project.run(&self.last_deploy()).ok().says("stop-old ok"))
    }

    /// The seconds that the bare commands take for the same.
    pub fn replace(&mut self) -> f64 {
        self.settle(1);
        let name = |number| format!("{}-{number}", self.service);
        let (old, new) = (name(self.bare_containers), name(self.bare_containers + 1));
        self.bare_containers += 1;
        let run = format!("/usr/bin/docker run -d --name {new} {}", Fleet::IMAGE);
        self.ssh(&format!("{run} && /usr/bin/docker stop {old}"))
    }

    /// The seconds that a command takes on all hosts at once.
    pub fn ssh(&self, command: &str) -> f64 {
        let start = |host| format!("ssh {} '{command}' & jobs=\"$jobs $!\"\n", login(host));
        let script: String = self.hosts.iter().map(start).collect();
        time(|| self.project.sh(&(script + "for job in $jobs; do wait $job; done")).ok())
    }

    /// What one sample leaves for later must not be charged to the next.
    pub fn settle(&self, replicas: usize) {
        for host in self.hosts {
            until("no replica is leaving", || host.replicas(&self.service).len() == replicas);
            host.run(
                "docker container prune --force --filter 'label!=cutover.kind'; sync -f /root",
            );
        }
        thread::sleep(Duration::from_millis(300));
    }
}

fn login(host: &Host) -> String {
    format!("root@{}", host.name)
}
