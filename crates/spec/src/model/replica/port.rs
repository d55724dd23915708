//! Describes the ports that a replica publishes on its host.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// A port of the container, published on the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// Loopback, unless the file says otherwise.
    pub address: IpAddr,
    /// The engine picks a free one where there is none.
    pub host: Option<u16>,
    pub container: u16,
    pub protocol: Protocol,
}

impl Port {
    /// Whether both need one and the same port of the host.
    pub fn collides_with(&self, other: &Self) -> bool {
        let (a, b) = (self.address, other.address);
        self.host.is_some()
            && (self.host, self.protocol) == (other.host, other.protocol)
            && a.is_ipv4() == b.is_ipv4()
            && (a == b || a.is_unspecified() || b.is_unspecified())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Tcp,
    Udp,
}
