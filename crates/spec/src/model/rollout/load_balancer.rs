//! Describes the external load balancer that a host is taken out of during its update.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Host;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Balancer {
    pub haproxy: Option<Haproxy>,
    pub probe: Option<BalancerProbe>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Haproxy {
    /// The machines that run it. There is at least one.
    pub delegates: Vec<Host>,
    /// The runtime API: an absolute path, or `ADDRESS:PORT`.
    pub socket: String,
    pub backends: Vec<String>,
    /// Servers by the names of hosts. Any other host is found by its name or its address.
    pub servers: BTreeMap<String, String>,
    /// The longest wait for a server's requests to end, and for it to be up again.
    pub timeout: Duration,
}

/// A load balancer that polls the proxy's readiness URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BalancerProbe {
    /// How long the URL fails before the host is updated.
    pub before: Duration,
    /// How long it passes again before the rollout goes on.
    pub after: Duration,
}
