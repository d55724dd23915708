//! Checks that the ports that the services need are free on a host.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cutover_spec::{Host, Listen, Peering, RuntimeKind, Service};

use super::facts::Facts;
use super::finding::{Finding, Topic};

pub struct PortNeed {
    pub listen: Listen,
    /// The setting that chose it.
    pub key: &'static str,
    /// Otherwise Docker opens it, as root.
    pub is_opened_by_user: bool,
    /// The name that the host's facts give to the proxy that would open it.
    pub proxy: &'static str,
}

impl PortNeed {
    /// Whether clients on other machines are meant to reach it.
    pub fn is_public(&self) -> bool {
        !["proxy.metrics", "peers.port"].contains(&self.key) && self.listen.address.is_none()
    }
}

/// The ports that the services need on this host, without duplicates.
pub fn needs(services: &[&Service], host: &Host, is_on_docker: bool) -> Vec<PortNeed> {
    let mut needs = BTreeMap::new();
    for service @ Service { template, peering, .. } in services {
        let is_opened_by_user = template.runtime == RuntimeKind::Process || !is_on_docker;
        let proxy = match template.runtime {
            RuntimeKind::Process => "cutover's proxy for processes",
            RuntimeKind::Docker => "cutover's proxy for containers",
        };
        let port = peering.port.unwrap_or(Peering::DEFAULT_PORT);
        let for_peers =
            service.has_peers().then_some((Listen { address: None, port }, "peers.port"));
        for (listen, key) in template.listeners(host).into_iter().chain(for_peers) {
            needs.entry(listen).or_insert(PortNeed { listen, key, is_opened_by_user, proxy });
        }
    }
    needs.into_values().collect()
}

pub fn finding(facts: &Facts, need: &PortNeed) -> Finding {
    let PortNeed { listen, key, .. } = need;
    let port = listen.port;
    let taken = |by: &str| {
        let hint = format!("stop that, or choose another port with `{key}`");
        Topic::Ports.error(format!("{listen} is taken by {by}"), hint)
    };
    let overlaps = |held: IpAddr| {
        held.is_unspecified() || listen.address.is_none_or(|ip| ip == held || ip.is_unspecified())
    };
    let mut listeners = facts.listeners();
    if let Some(held) =
        listeners.find(|held| held.address.port() == port && overlaps(held.address.ip()))
    {
        return match (facts.publisher(port), held.program) {
            (Some(container), _) if container.is_ours => {
                Topic::Ports.ok(format!("{listen} is held by {}", container.name))
            }
            (Some(container), _) => taken(&format!("the container {}", container.name)),
            (None, Some(program)) if program == need.proxy => {
                Topic::Ports.ok(format!("{listen} is held by cutover"))
            }
            (None, Some(program)) => taken(program),
            (None, None) if facts.has("is_installed") => Topic::Ports.ok(format!(
                "{listen} is held by cutover, or by a program that this user cannot see"
            )),
            (None, None) => taken(&format!("a program that `sudo ss -ltnp sport = {port}` names")),
        };
    }
    let is_foreign = |ip: &IpAddr| {
        !ip.is_loopback() && !ip.is_unspecified() && !facts.addresses().any(|own| own == *ip)
    };
    if let Some(address) = listen.address.filter(is_foreign) {
        let hint = format!("put one of its addresses, or only a port, in `{key}`");
        return Topic::Ports.error(format!("the host does not have the address {address}"), hint);
    }
    let lowest = facts.text("lowest_port").parse().unwrap_or(0);
    if need.is_opened_by_user && !facts.has("is_root") && port < lowest {
        return Topic::Ports.error(
            format!("{} may not open {listen}", facts.text("user")),
            format!(
                "choose a port from {lowest} up with `{key}`, or allow it with \
                 `sysctl net.ipv4.ip_unprivileged_port_start={port}`"
            ),
        );
    }
    Topic::Ports.ok(format!("{listen} is free"))
}
