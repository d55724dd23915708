//! Controls one host of the fleet, with its sshd and its engine.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::Engine;
use super::machine::{self, Machine};
use crate::namespaces::Namespaces;
use crate::{Endpoint, Outcome};

/// The operator's key opens three accounts: `root`, `deploy` (in the group `docker`) and `guest`.
pub struct Host {
    /// `h1`, `h2` and so on.
    pub name: String,
    pub address: Ipv4Addr,
    pub engine: Engine,
    fleet: PathBuf,
    operator: Namespaces,
    machine: Mutex<Option<Machine>>,
}

impl Host {
    pub(super) fn address_of(number: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, 10 + number)
    }

    pub(super) fn new(fleet: &Path, operator: &Namespaces, number: u8, engine: Engine) -> Self {
        Self {
            name: format!("h{number}"),
            address: Self::address_of(number),
            engine,
            fleet: fleet.to_owned(),
            operator: operator.clone(),
            machine: Mutex::default(),
        }
    }

    /// Switches it on, with its disk as it was left.
    pub fn boot(&self) {
        let Self { name, address, .. } = self;
        let machine = Machine::switch_on(&self.fleet, name, self.engine);
        // With the same hardware address at every boot, no neighbour's ARP cache goes stale.
        let peer = format!("eth0 address 02:77:00:00:00:{:02x}", address.octets()[3]);
        let init = machine.namespaces.init;
        machine::ip(
            &self.operator,
            &format!("link add {name} up type veth peer name {peer} netns {init}"),
        );
        *self.machine.lock().unwrap() = Some(machine);
        self.run(&format!(
            "ip address add {address}/24 dev eth0
             ip link set eth0 up
             ip route add default via 10.77.0.1
             /usr/sbin/sshd -E /var/log/sshd.log"
        ));
        self.join();
        self.start_engine();
    }

    pub fn is_on(&self) -> bool {
        self.machine.lock().unwrap().is_some()
    }

    /// Kills everything on it at once, with no goodbye on any connection.
    pub fn power_off(&self) {
        machine::ip(&self.operator, &format!("link delete {}", self.name));
        self.machine.lock().unwrap().take();
    }

    /// Unplugs its cable: packets vanish, and neither side is told.
    pub fn cut(&self) {
        machine::ip(&self.operator, &format!("link set {} nomaster", self.name));
    }

    /// The operator reaches it at once.
    pub fn join(&self) {
        machine::ip(&self.operator, &format!("link set {} master switch", self.name));
        // An ARP query from before would run out, and fail the connections that had joined it.
        machine::ip(&self.operator, &format!("neighbour flush to {}", self.address));
    }

    /// Kills the processes that sshd has started for its connections.
    pub fn kill_ssh_sessions(&self) {
        self.run(
            "listener=$(cat /run/sshd.pid)
             for pid in $(ps -o pid= --ppid $listener); do kill -KILL $pid || true; done",
        );
    }

    /// Runs a script as root, with no need of the network. It stops at the first command that fails.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        machine::sh(&self.namespaces(), Path::new("/root"), script)
    }

    /// The output of a script that must succeed, trimmed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.sh(script).ok().stdout.trim().to_owned()
    }

    /// The sorted names of the service's containers, whether they run or not.
    #[track_caller]
    pub fn replicas(&self, service: &str) -> Vec<String> {
        let filters = format!("-f label=cutover.kind=service -f label=cutover.service={service}");
        let mut names =
            self.sh(&format!("docker ps -a {filters} --format {{{{.Names}}}}")).ok().lines();
        names.sort();
        names
    }

    /// A Go template over `docker inspect`, such as `.State.Status`.
    #[track_caller]
    pub fn inspect(&self, object: &str, field: &str) -> String {
        self.run(&format!("docker inspect -f '{{{{{field}}}}}' {object}"))
    }

    /// The service through this host's proxy, as the operator reaches it.
    pub fn endpoint(&self, service: &str) -> Endpoint {
        let endpoint = Endpoint::new((self.address, 80).into(), &format!("{service}.test"));
        endpoint.seen_from(self.operator.clone())
    }

    /// The bytes that its network card has received and sent, headers included.
    pub fn traffic(&self) -> u64 {
        self.run("awk '$1 == \"eth0:\" {printf \"%.0f\", $2 + $10}' /proc/net/dev").parse().unwrap()
    }

    /// A port of its loopback, as its own programs reach it.
    pub fn loopback(&self, port: u16) -> Endpoint {
        Endpoint::new((Ipv4Addr::LOCALHOST, port).into(), "localhost").seen_from(self.namespaces())
    }

    /// A path at which this process reaches a file of the host.
    pub fn file(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.namespaces().init).into()
    }

    fn namespaces(&self) -> Namespaces {
        let machine = self.machine.lock().unwrap();
        machine.as_ref().expect("the host is switched on").namespaces.clone()
    }
}
