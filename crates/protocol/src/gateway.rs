//! Defines the calls that the agent makes to a group's gateway.
//!
//! Each call is one connection to the gateway's socket: a [`Request`] on one line, then a
//! `Result<_, Failure>` on one line. A gateway outlives upgrades, so later agents speak this too.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use cutover_spec::{Group, ServiceName, ShortName};
use serde::{Deserialize, Serialize};

/// What one service asks of its group's gateway.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayEntry {
    /// Each `<group>.<name>` is answered by the gateway, and never asked of outside DNS. The
    /// service's own name is among them.
    pub names: BTreeSet<ShortName>,
    /// The ports of its own name whose connections go to the service's route in the proxy.
    pub ports: BTreeSet<u16>,
    /// In an environment, the group's name in its files. The names are answered under that too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Group>,
    /// The answer for its own name, where that is a running accessory that the engine does not name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    /// Its own name is also answered with no group before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bare: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Replaces or removes a service's entry. Returns the number of services that have one.
    Set { service: ServiceName, listing: Option<GatewayEntry> },
    /// Never answers: the connection ends when the gateway does.
    Watch,
}
