//! Whether the ports that the services need of a host are to be had.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cutover_spec::{Host, Listen, Protocol, RuntimeKind, Service, Tls};

use super::finding::{Finding, Topic};
use super::survey::Survey;

pub struct Need {
    pub listen: Listen,
    /// The setting that chose it.
    pub key: &'static str,
    /// Otherwise Docker opens it, as root.
    pub is_opened_by_user: bool,
}

impl Need {
    /// Whether clients on other machines are meant to reach it.
    pub fn is_public(&self) -> bool {
        self.key != "proxy.metrics" && self.listen.address.is_none()
    }
}

/// Each once.
pub fn needs(services: &[&Service], host: &Host, is_on_docker: bool) -> Vec<Need> {
    let mut needs = BTreeMap::new();
    for Service { template, .. } in services {
        let mut add = |listen, key| {
            let is_opened_by_user = template.runtime == RuntimeKind::Process || !is_on_docker;
            needs.entry(listen).or_insert(Need { listen, key, is_opened_by_user });
        };
        if let Some(proxy) = &template.proxy {
            let listen = proxy.listen.unwrap_or(Listen::default_on(host));
            if !proxy.hosts.is_empty() {
                add(listen, "proxy.listen");
            }
            if let Some(tls) = &proxy.tls {
                let port = tls.port.unwrap_or(Tls::default_port_on(host));
                add(Listen { port, ..listen }, "proxy.tls.port");
            }
            proxy.handling.metrics.into_iter().for_each(|it| add(it, "proxy.metrics"));
        }
        for published in template.ports.iter().filter(|it| it.protocol == Protocol::Tcp) {
            let address = Some(published.address).filter(|it| !it.is_unspecified());
            published.host.into_iter().for_each(|port| add(Listen { address, port }, "ports"));
        }
    }
    needs.into_values().collect()
}

pub fn finding(survey: &Survey, need: &Need) -> Finding {
    let Need { listen, key, .. } = need;
    let port = listen.port;
    let taken = |by: &str| {
        let mend = format!("stop that, or choose another port with `{key}`");
        Topic::Ports.error(format!("{listen} is taken by {by}"), mend)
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
            (None, Some("cutover")) => Topic::Ports.ok(format!("{listen} is held by cutover")),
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
        let mend = format!("put one of its addresses, or only a port, in `{key}`");
        return Topic::Ports.error(format!("the host does not have the address {address}"), mend);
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
