//! Reads resolv.conf(5), for the agent and the gateways.

use std::net::IpAddr;

pub const DNS_PORT: u16 = 53;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResolvConf {
    pub servers: Vec<IpAddr>,
    pub options: Vec<String>,
}

impl ResolvConf {
    /// Skips what it does not understand.
    pub fn parse(text: &str) -> Self {
        let mut found = Self::default();
        for line in text.lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match words.next() {
                Some("nameserver") => {
                    found.servers.extend(words.next().and_then(|word| word.parse::<IpAddr>().ok()));
                }
                Some("options") => found.options.extend(words.map(str::to_owned)),
                _ => {}
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_nameserver_and_every_option_counts() {
        let found = ResolvConf::parse(
            "# nameserver 192.0.2.9\noptions edns0\nnameserver 127.0.0.11\nnameserver\t::1 ; near\n\
             nameserver nonsense\nnameserver\nsearch a.test\noptions ndots:0 rotate # two\n",
        );
        let servers = ["127.0.0.11", "::1"].map(|text| text.parse::<IpAddr>().unwrap());
        assert_eq!(found.servers, servers);
        assert_eq!(found.options, ["edns0", "ndots:0", "rotate"]);
    }
}
