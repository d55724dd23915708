//! Describes a member's internal names, its networks, and its ports that are not HTTP.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::invalid::not_a;
use crate::model::is_default::is_default;
use crate::model::names::stored_as_text;
use crate::{Group, Invalid, Listen, Protocol};

/// Hosts store it, as part of a spec.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Networking {
    #[serde(skip_serializing_if = "is_default")]
    pub names: MemberNames,
    /// The entries of `expose` that are more than the number of a TCP port.
    #[serde(skip_serializing_if = "is_default")]
    pub mappings: Vec<PortMapping>,
    /// `proxy.tcp`.
    #[serde(skip_serializing_if = "is_default")]
    pub tcp_ports: Vec<PublicPort>,
    /// `proxy.drain_timeout`, where that block has no route for HTTP.
    #[serde(skip_serializing_if = "is_default")]
    pub drain_timeout: Option<Duration>,
}

/// What a member is called beside `GROUP.SERVICE`, and by whom.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberNames {
    /// In lower case.
    #[serde(skip_serializing_if = "is_default")]
    pub aliases: BTreeSet<String>,
    /// Empty for the default network alone.
    #[serde(skip_serializing_if = "is_default")]
    pub networks: BTreeSet<NetworkName>,
    /// Those of its networks that have no way out.
    #[serde(skip_serializing_if = "is_default")]
    pub internal_networks: BTreeSet<NetworkName>,
    /// `bare_name: false`.
    #[serde(skip_serializing_if = "is_default")]
    pub hides_bare_name: bool,
}

impl MemberNames {
    /// Each network has a name server, and a container's resolver asks no more than three.
    pub const MAX_NETWORKS: usize = 3;

    pub fn is_default(&self) -> bool {
        is_default(self)
    }

    /// Never empty.
    pub fn networks(&self) -> BTreeSet<NetworkName> {
        if self.networks.is_empty() {
            [NetworkName::default()].into()
        } else {
            self.networks.clone()
        }
    }

    pub fn is_on(&self, network: &NetworkName) -> bool {
        self.networks.contains(network) || (self.networks.is_empty() && is_default(network))
    }

    pub fn has_way_out(&self) -> bool {
        !self.networks().is_subset(&self.internal_networks)
    }

    pub fn shares_network(&self, other: &Self) -> bool {
        self.networks().iter().any(|network| other.is_on(network))
    }

    /// The names of two roles or two revisions of one member.
    pub fn union(mut self, other: Self) -> Self {
        if self.networks != other.networks {
            self.networks = &self.networks() | &other.networks();
        }
        self.internal_networks.extend(other.internal_networks);
        self.aliases.extend(other.aliases);
        self.hides_bare_name &= other.hides_bare_name;
        self
    }
}

/// A port of a member's names, and the port of its replicas that it leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortMapping {
    pub port: u16,
    pub target: u16,
    pub protocol: Protocol,
}

impl PortMapping {
    pub fn changes_port(&self) -> bool {
        self.port != self.target
    }

    /// A port that is not mapped leads to the same port.
    pub fn apply(mappings: &[Self], port: u16, protocol: Protocol) -> u16 {
        let found = mappings.iter().find(|found| (found.port, found.protocol) == (port, protocol));
        found.map_or(port, |found| found.target)
    }
}

impl fmt::Display for PortMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.protocol == Protocol::Udp { "/udp" } else { "" };
        write!(f, "{}:{}{suffix}", self.port, self.target)
    }
}

/// A port of the host whose connections the proxy passes on, unread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicPort {
    pub listen: Listen,
    /// The port of the replicas.
    pub target: u16,
}

/// An entry of `networks`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct NetworkName(String);

impl Default for NetworkName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl FromStr for NetworkName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        let is_known = text.chars().all(|c| is_edge(c) || "-_.".contains(c));
        if is_known && text.starts_with(is_edge) && text.ends_with(is_edge) && text.len() <= 40 {
            return Ok(Self(text.to_owned()));
        }
        let hint = "use at most 40 letters and digits, with `-`, `_` or `.` between them";
        Err(not_a("a network's name", text, hint))
    }
}

impl fmt::Display for NetworkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

stored_as_text!(NetworkName);

/// One network of a group: `GROUP` for its default one, and `GROUP.NAME` for another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Network {
    pub group: Group,
    pub name: NetworkName,
}

impl Network {
    /// The networks of a member. Its first has the address at which the host reaches it.
    pub fn all_of(group: &Group, names: &MemberNames) -> Vec<Self> {
        names.networks().into_iter().map(|name| Self { group: group.clone(), name }).collect()
    }
}

impl FromStr for Network {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(match text.split_once('.') {
            Some((group, name)) => Self { group: group.parse()?, name: name.parse()? },
            None => Self { group: text.parse()?, name: NetworkName::default() },
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if is_default(&self.name) {
            self.group.fmt(f)
        } else {
            write!(f, "{}.{}", self.group, self.name)
        }
    }
}
