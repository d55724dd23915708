//! A service's place behind the proxy.

use crate::{AppProtocol, ProxyOptions, ProxyRules, Tls};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxy {
    /// In lower case, with no port and no final dot: a name, `*.suffix`, or `*` for any. A service
    /// with none is reached only from its group.
    pub hosts: Vec<String>,
    /// The app's port.
    pub port: u16,
    /// Where there is none, [`Listen::default_on`] decides for each host.
    pub listen: Option<Listen>,
    pub drain_timeout: Duration,
    #[serde(default)]
    pub protocol: AppProtocol,
    #[serde(default, rename = "handling")]
    pub options: ProxyOptions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    #[serde(default, skip_serializing_if = "ProxyRules::is_empty")]
    pub rules: ProxyRules,
}

/// Where the proxy accepts a route's requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Listen {
    /// Where there is none: every address of the host, IPv4 and IPv6.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Listen {
    pub const PUBLIC: Self = Self { address: None, port: 80 };
    pub const LOCAL: Self =
        Self { address: Some(IpAddr::V4(std::net::Ipv4Addr::LOCALHOST)), port: 8080 };

    pub fn default_on(host: &crate::Host) -> Self {
        match host {
            crate::Host::Local => Self::LOCAL,
            crate::Host::Remote { .. } => Self::PUBLIC,
        }
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => SocketAddr::new(address, self.port).fmt(f),
            None => write!(f, "port {}", self.port),
        }
    }
}
