//! Describes the proxy's limits, trusted proxies and logging. New fields need a default.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Listen;

/// What the proxy speaks to the app.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AppProtocol {
    #[default]
    Http1,
    /// HTTP/2 without TLS, from the first byte.
    H2c,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProxyOptions {
    /// The addresses whose forwarding headers are trusted.
    pub trusted_proxies: Vec<IpNet>,
    pub request: RequestLimits,
    pub connection: ConnectionLimits,
    pub access_log: bool,
    /// Where the service's metrics are served, with those of others that name the same address.
    pub metrics: Option<Listen>,
    /// `buffer: false`. Bodies to and from an h2c app stream whatever this says.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unbuffered: bool,
}

impl ProxyOptions {
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&peer))
    }
}

/// The limits that apply once a request's service is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestLimits {
    pub body_size: Option<u64>,
    /// How long the proxy waits for the app to start or continue its response.
    pub app_timeout: Option<Duration>,
}

impl Default for RequestLimits {
    fn default() -> Self {
        Self { body_size: None, app_timeout: Some(Duration::from_secs(60)) }
    }
}

/// The limits of a listener, whose connections carry the requests of all its services.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConnectionLimits {
    pub connections: u32,
    pub header_size: u32,
    /// For the whole of a request's head.
    pub header_timeout: Duration,
    /// How long a client may send nothing of its body, or read nothing of the response.
    pub client_timeout: Duration,
    /// Between requests.
    pub idle_timeout: Duration,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        Self {
            connections: 20_000,
            header_size: 64 << 10,
            header_timeout: Duration::from_secs(30),
            client_timeout: Duration::from_secs(60),
            // Closing an idle connection can lose a request, so this is longer than the 10 minutes
            // for which some load balancers keep theirs.
            idle_timeout: Duration::from_secs(620),
        }
    }
}

impl ConnectionLimits {
    /// Takes the larger of each limit, so that no service's deploy fails the requests of another.
    pub fn widest(self, other: Self) -> Self {
        Self {
            connections: self.connections.max(other.connections),
            header_size: self.header_size.max(other.header_size),
            header_timeout: self.header_timeout.max(other.header_timeout),
            client_timeout: self.client_timeout.max(other.client_timeout),
            idle_timeout: self.idle_timeout.max(other.idle_timeout),
        }
    }
}
