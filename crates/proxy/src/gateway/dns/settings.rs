//! Reads the upstream DNS servers from resolv.conf.

use std::net::SocketAddr;

use cutover_protocol::resolv_conf::{DNS_PORT, ResolvConf};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DnsSettings {
    pub port: u16,
    /// Asked in this order, for every name that is not listed.
    pub upstreams: Vec<SocketAddr>,
}

impl DnsSettings {
    pub fn from_resolv_conf(text: &str) -> Self {
        let servers = ResolvConf::parse(text).servers.into_iter();
        let upstreams = servers.map(|address| SocketAddr::new(address, DNS_PORT)).collect();
        Self { port: DNS_PORT, upstreams }
    }
}
