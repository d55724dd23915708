//! Reads the upstream DNS servers and the search domains from resolv.conf.

use std::net::{IpAddr, SocketAddr};

const PORT: u16 = 53;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DnsSettings {
    pub port: u16,
    /// Asked in this order, for every name that is not listed.
    pub upstreams: Vec<SocketAddr>,
    /// The domains that clients append to a name.
    pub search: Vec<String>,
}

impl DnsSettings {
    /// Reads resolv.conf(5), skipping what it does not understand.
    pub fn from_resolv_conf(text: &str) -> Self {
        let mut dns = Self { port: PORT, upstreams: Vec::new(), search: Vec::new() };
        for line in text.lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match words.next() {
                Some("nameserver") => {
                    let address = words.next().and_then(|word| word.parse::<IpAddr>().ok());
                    dns.upstreams.extend(address.map(|address| SocketAddr::new(address, PORT)));
                }
                Some("search" | "domain") => dns.search = words.map(str::to_owned).collect(),
                _ => {}
            }
        }
        dns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_nameserver_counts_and_the_last_search_list() {
        let dns = DnsSettings::from_resolv_conf(
            "# nameserver 192.0.2.9\ndomain old.test\nnameserver 127.0.0.11\nnameserver\t::1 ; near\n\
             nameserver nonsense\nnameserver\nsearch a.test b.test. # two\noptions ndots:0\n",
        );
        assert_eq!(dns.upstreams, ["127.0.0.11:53", "[::1]:53"].map(|text| text.parse().unwrap()));
        assert_eq!(dns.search, ["a.test", "b.test."]);
    }
}
