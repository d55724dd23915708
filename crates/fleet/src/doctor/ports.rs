//! Whether the ports that the services need of a host are to be had.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cutover_spec::{Host, Listen, Peering, RuntimeKind, Service};

use super::finding::{Finding, Topic};
use super::survey::Survey;

pub struct Need {
    pub listen: Listen,
    /// The setting that chose it.
    pub key: &'static str,
    /// Otherwise Docker opens it, as root.
    pub is_opened_by_user: bool,
    /// What the survey calls the proxy that would open it.
    pub proxy: &'static str,
}

impl Need {
    /// Whether clients on other machines are meant to reach it.
    pub fn is_public(&self) -> bool {
        !["proxy.metrics", "peers.port"].contains(&self.key) && self.listen.address.is_none()
    }
}

/// Each once.
pub fn needs(services: &[&Service], host: &Host, is_on_docker: bool) -> Vec<Need> {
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
            needs.entry(listen).or_insert(Need { listen, key, is_opened_by_user, proxy });
        }
    }
    needs.into_values().collect()
}

pub fn finding(survey: &Survey, need: &Need) -> Finding {
    let Need { listen, key, .. } = need;
    let port = listen.port;
    let taken = |by: &str| {
        let hint = format!("stop that, or choose another port with `{key}`");
        Topic::Ports.error(format!("{listen} is taken by {by}"), hint)
    };
    let overlaps = |held: IpAddr| {
        held.is_unspecified() || listen.address.is_none_or(|it| it == held || it.is_unspecified())
    };
    let mut listeners = survey.listeners();
    if let Some(held) = listeners.find(|it| it.address.port() == port && overlaps(it.address.ip()))
    {
        return match (survey.publisher(port), held.program) {
            (Some(container), _) if container.is_ours => {
                Topic::Ports.ok(format!("{listen} is held by {}", container.name))
            }
            (Some(container), _) => taken(&format!("the container {}", container.name)),
            (None, Some(program)) if program == need.proxy => {
                Topic::Ports.ok(format!("{listen} is held by cutover"))
            }
            (None, Some(program)) => taken(program),
            (None, None) if survey.has("is_installed") => Topic::Ports.ok(format!(
                "{listen} is held by cutover, or by a program that this user cannot see"
            )),
            (None, None) => taken(&format!("a program that `sudo ss -ltnp sport = {port}` names")),
        };
    }
    let is_foreign = |it: &IpAddr| {
        !it.is_loopback() && !it.is_unspecified() && !survey.addresses().any(|own| own == *it)
    };
    if let Some(address) = listen.address.filter(is_foreign) {
        let hint = format!("put one of its addresses, or only a port, in `{key}`");
        return Topic::Ports.error(format!("the host does not have the address {address}"), hint);
    }
    let lowest = survey.text("lowest_port").parse().unwrap_or(0);
    if need.is_opened_by_user && !survey.has("is_root") && port < lowest {
        return Topic::Ports.error(
            format!("{} may not open {listen}", survey.text("user")),
            format!(
                "choose a port from {lowest} up with `{key}`, or allow it with \
                 `sysctl net.ipv4.ip_unprivileged_port_start={port}`"
            ),
        );
    }
    Topic::Ports.ok(format!("{listen} is free"))
}
