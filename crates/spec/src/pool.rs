//! What makes a service's hosts one pool: its placement, the way between them, and etcd.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Certificate, CertificateSource, Check, Engine, Host, Protocol, RuntimeKind, Service,
    ServiceName, Ssh,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// Every host runs `replicas`.
    #[default]
    Each,
    /// `replicas` is the total.
    Spread,
    /// Every host runs one.
    Daemon,
}

/// `peers`: how the hosts reach each other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Peering {
    /// None leaves it to the features that the file uses.
    pub is_wanted: Option<bool>,
    /// None for the one that the hosts have, or else the default.
    pub port: Option<u16>,
    /// Each host is reached at its address in this network.
    pub network: Option<IpNet>,
}

impl Peering {
    pub const DEFAULT_PORT: u16 = 7117;

    /// Where other hosts reach one that has the addresses `own`, its outward one first, and that this
    /// machine reaches at `direct`.
    pub fn address_among(&self, own: &[IpAddr], direct: &BTreeSet<IpAddr>) -> Option<IpAddr> {
        if let Some(network) = self.network {
            return own.iter().find(|address| network.contains(*address)).copied();
        }
        let direct = || direct.iter().filter(|address| !address.is_loopback());
        direct().find(|it| own.contains(it)).or(direct().next()).or(own.first()).copied()
    }
}

/// An etcd that exists. Hosts store it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Etcd {
    /// Each is `http://` or `https://`, a name and a port.
    pub endpoints: Vec<String>,
    /// PEM: what its certificate must lead to, in place of the public roots.
    pub root: Option<String>,
    pub client: Option<Certificate>,
}

/// A container member of a group, as far as the other members need to know it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupMember {
    pub name: ServiceName,
    pub hosts: Vec<Host>,
    pub ssh: Ssh,
    pub engine: Option<Engine>,
    /// Whether its internal name can lead to it from another host.
    pub is_reachable: bool,
    /// The TCP ports that an accessory's file names.
    pub ports: BTreeSet<u16>,
}

impl GroupMember {
    fn of(service: &Service) -> Option<Self> {
        let Service { name, hosts, ssh, engine, template, .. } = service;
        (template.runtime == RuntimeKind::Docker).then(|| Self {
            name: name.clone(),
            hosts: hosts.clone(),
            ssh: ssh.clone(),
            engine: *engine,
            // Of several accessories that share no data, none is the one that is meant.
            is_reachable: template.proxy.is_some() || (name.is_accessory() && hosts.len() == 1),
            ports: service.known_ports(),
        })
    }

    /// All members, where one runs on a host that lacks another which it could call. Otherwise none.
    pub(crate) fn across_hosts<'a>(members: impl Iterator<Item = &'a Service>) -> Vec<Self> {
        let members: Vec<_> = members.collect();
        if members.iter().any(|it| it.peering.is_wanted == Some(false)) {
            return Vec::new();
        }
        let all: Vec<_> = members.into_iter().filter_map(Self::of).collect();
        let machines = |it: &Self| -> BTreeSet<_> {
            it.hosts.iter().map(|host| it.ssh.machine(host)).collect()
        };
        let everywhere: BTreeSet<_> = all.iter().flat_map(machines).collect();
        let spans = all.iter().any(|it| it.is_reachable && machines(it).len() < everywhere.len());
        if spans { all } else { Vec::new() }
    }
}

impl Service {
    /// The TCP ports that an accessory's file names.
    pub fn known_ports(&self) -> BTreeSet<u16> {
        let checked = self.template.app.health.checks().filter_map(Check::port);
        let published = self.template.ports.iter().filter(|it| it.protocol == Protocol::Tcp);
        let ports = published.map(|it| it.container).chain(checked);
        ports.chain(self.exposed.iter().copied()).filter(|_| self.name.is_accessory()).collect()
    }

    /// The feature for which its own hosts must reach each other, if there is one.
    pub fn reason_for_peers(&self) -> Option<&'static str> {
        let proxy = self.template.proxy.as_ref();
        let source = proxy.and_then(|it| it.tls.as_ref()).map(|tls| &tls.source);
        match self.placement {
            _ if self.hosts.len() < 2 => None,
            Placement::Spread if proxy.is_some() => Some("`placement: spread`"),
            Placement::Spread | Placement::Daemon if self.etcd.is_some() => Some("`etcd`"),
            _ if matches!(source, Some(CertificateSource::Acme(_))) => {
                Some("ordering certificates for several hosts")
            }
            _ => (self.peering.is_wanted == Some(true) && proxy.is_some()).then_some("`peers`"),
        }
    }

    /// Whether its hosts get a port for each other, or for those of its group.
    pub fn has_peers(&self) -> bool {
        self.reason_for_peers().is_some() || !self.group_members.is_empty()
    }

    pub(crate) fn among(self, group_members: &[GroupMember]) -> Self {
        let is_one = group_members.iter().any(|it| it.name == self.name);
        Self { group_members: if is_one { group_members.to_vec() } else { Vec::new() }, ..self }
    }
}
