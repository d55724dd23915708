//! Describes how a service's hosts reach each other, and the etcd that they fail over on.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Certificate;

/// `peers`: how the hosts reach each other.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Peering {
    /// `None` means that peers are set up only if a feature needs them.
    pub is_wanted: Option<bool>,
    /// `None` keeps the hosts' present port, or else uses the default.
    pub port: Option<u16>,
    /// Each host is reached at its address in this network.
    pub network: Option<IpNet>,
}

impl Peering {
    pub const DEFAULT_PORT: u16 = 7117;

    /// Chooses the address at which peers reach a host. `own` are the host's addresses, with the
    /// outward one first, and `direct` are those at which this machine reaches it.
    pub fn address_among(&self, own: &[IpAddr], direct: &BTreeSet<IpAddr>) -> Option<IpAddr> {
        if let Some(network) = self.network {
            return own.iter().find(|address| network.contains(*address)).copied();
        }
        let direct = || direct.iter().filter(|address| !address.is_loopback());
        direct().find(|address| own.contains(address)).or(direct().next()).or(own.first()).copied()
    }
}

/// An external etcd cluster. Hosts store this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Etcd {
    /// Each is `http://` or `https://`, a name and a port.
    pub endpoints: Vec<String>,
    /// The PEM of its certificate authority, in place of the public roots.
    pub root: Option<String>,
    pub client: Option<Certificate>,
}
