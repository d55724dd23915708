//! Defines the calls that the agent makes to the gateway of a group's network.
//!
//! Each call is one connection to the gateway's socket: a [`Request`] on one line, then a
//! `Result<_, Failure>` on one line. A gateway outlives upgrades, so later agents speak this too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use cutover_spec::{Group, MemberNames, NetworkName, PortMapping, ServiceName, ShortName};
use serde::{Deserialize, Serialize};

/// The answer to [`Request::Version`]. The first gateways do not know that request.
pub const VERSION: usize = 2;

/// This many addresses after its own, a gateway has a second DNS server. That one refuses all but the
/// members' names, so that a resolver goes on to the servers of `container.dns`.
pub const MEMBERS_ONLY_OFFSET: u8 = 121;

/// What one service asks of its group's gateways.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayEntry {
    /// Each `<group>.<name>` is answered by the gateway, and never asked of outside DNS. The
    /// service's own name is among them.
    pub names: BTreeSet<ShortName>,
    /// The aliases and networks of those `names` that have any. What a member says of itself wins.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<ShortName, MemberNames>,
    /// The ports of its own name that speak HTTP.
    pub ports: BTreeSet<u16>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mappings: Vec<PortMapping>,
    /// In an environment, the group's name in its files. The names are answered under that too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Group>,
    /// The address of a running accessory whose names lead straight to it, on its first network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    /// Each replica that runs on this host, once for each of its networks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<ReplicaAddress>,
    /// Its own name is also answered with no group before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bare: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaAddress {
    pub address: Ipv4Addr,
    pub is_serving: bool,
    /// The index of a stateful replica, which has a name of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_index: Option<u32>,
}

impl GatewayEntry {
    /// The aliases and networks of one of its `names`.
    pub fn member(&self, name: &ShortName) -> MemberNames {
        self.members.get(name).cloned().unwrap_or_default()
    }
}

/// Whether the services on a network say that it is internal.
pub fn is_internal(entries: &BTreeMap<ServiceName, GatewayEntry>, network: &NetworkName) -> bool {
    entries
        .iter()
        .any(|(own, entry)| entry.member(&own.service).internal_networks.contains(network))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "nearly every request is a `Set`")]
pub enum Request {
    /// Replaces or removes a service's entry. Returns the number of services that have one, and are
    /// on the gateway's network.
    Set { service: ServiceName, listing: Option<GatewayEntry> },
    /// Says which DNS servers the host has now, and returns their number. The first such list is taken
    /// for the one that the engine gave the gateway at its start. The first gateways do not know this.
    SetHostDns(Vec<SocketAddr>),
    /// Returns [`VERSION`].
    Version,
    /// Never answers: the connection ends when the gateway does.
    Watch,
}
