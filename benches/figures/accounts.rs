//! Makes many cheap hosts, one for each user account of a machine, on the process runtime.

use std::fs;

use cutover_testkit::{Fleet, Project, json};

use crate::{ARTIFACTS, boot};

const BINARIES: &str = ".local/share/cutover/bin";

pub struct Accounts {
    pub fleet: Fleet,
    names: Vec<String>,
}

impl Accounts {
    /// Each has cutover's binary.
    pub fn boot(count: usize) -> Self {
        let names: Vec<_> = (1..=count).map(|number| format!("app-{number:02}")).collect();
        let accounts = Self { fleet: boot(1), names };
        let (host, all) = (&accounts.fleet.hosts[0], accounts.names.join(" "));
        fs::copy(ARTIFACTS.app(), host.file("/srv/app")).unwrap();
        // Real hosts have an sshd each, so none would turn a login away because of the others.
        host.run(&format!(
            "/usr/sbin/sshd -p 2200 -o MaxStartups={count} -o PidFile=none
             chmod -R a+rX /root/{BINARIES}
             for name in {all}; do
               useradd --create-home --no-log-init --password '*' $name
               runuser -u $name -- mkdir -p /home/$name/{BINARIES}
             done
             cp -a /root/{BINARIES} /home/.binaries
             for name in {all}; do cp -al /home/.binaries/* /home/$name/{BINARIES}/; done"
        ));
        let entry = |name| format!("Host {name}\n User {name}\n HostName h1\n Port 2200\n");
        let settings: String = accounts.names.iter().map(entry).collect();
        fs::write(accounts.fleet.home().join(".ssh/config"), settings).unwrap();
        accounts
    }

    /// A process with no proxy, on the first `hosts`.
    pub fn project(&self, service: &str, hosts: usize) -> Project {
        let mut project = self.fleet.project(service);
        project.unset("image").unset("proxy").set("runtime", "process");
        project.set("hosts", json!(self.names[..hosts])).set("command", "[/srv/app]");
        project.set("healthcheck.timeout", 120);
        project
    }
}
