//! Whether the hosts that must reach each other can. Each tries the next few, so all are tried.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use cutover_spec::{Host, Peering, Service};

use super::finding::{Finding, Topic};
use crate::Target;
use crate::listed;
use crate::ssh::Connector;

const TRIED: usize = 4;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Ways {
    peering: Peering,
    /// Otherwise a deploy only warns.
    is_vital: bool,
    hosts: Vec<(Host, Option<IpAddr>)>,
}

impl Ways {
    /// Each host comes with its own addresses, and with those at which this machine reaches it.
    pub fn of(
        services: &[&Service],
        hosts: impl Iterator<Item = (Host, Vec<IpAddr>, BTreeSet<IpAddr>)>,
    ) -> Self {
        let peered: Vec<_> = services.iter().filter(|service| service.has_peers()).collect();
        let peering = peered.iter().map(|it| &it.peering).find(|it| **it != Peering::default());
        let peering = peering.cloned().unwrap_or_default();
        let hosts = hosts.filter(|(host, ..)| peered.iter().any(|it| it.hosts.contains(host)));
        let hosts =
            hosts.map(|(host, own, direct)| (host, peering.address_among(&own, &direct))).collect();
        Self { is_vital: peered.iter().any(|it| it.reason_for_peers().is_some()), peering, hosts }
    }

    pub async fn findings(&self, connector: &Connector, target: &Target) -> Option<Finding> {
        let own = self.hosts.iter().position(|(host, _)| *host == target.host)?;
        let fault = if self.is_vital { Topic::error } else { Topic::warning };
        let hint = "name a network that all hosts are in, in `peers.network`";
        if self.hosts[own].1.is_none() {
            return Some(fault(
                Topic::Peers,
                "it has no address for other hosts".to_owned(),
                hint.to_owned(),
            ));
        }
        let next = self.hosts.iter().cycle().skip(own + 1).take(TRIED.min(self.hosts.len() - 1));
        let next: Vec<_> = next.filter_map(|(host, address)| Some((host, (*address)?))).collect();
        let port = self.peering.port.unwrap_or(Peering::DEFAULT_PORT);
        let addresses = listed(next.iter().map(|(_, address)| address)).replace(',', "");
        let script = format!("addresses='{addresses}' port={port}\n{}", include_str!("knock.sh"));
        let mut said = Vec::new();
        next.first()?;
        if let Err(failure) =
            connector.run(target, &script, PATIENCE, |it| said.push(it.to_owned())).await
        {
            return Some(Topic::Peers.failed(failure));
        }
        let found = |word: &str| {
            let hosts =
                next.iter().filter(|(_, address)| said.contains(&format!("{word} {address}")));
            Some(listed(hosts.map(|(host, address)| format!("{} ({address})", host.name()))))
                .filter(|it| !it.is_empty())
        };
        Some(match (found("closed"), found("open")) {
            (Some(hosts), _) => fault(
                Topic::Peers,
                format!("it cannot reach port {port} of {hosts}"),
                format!("open TCP port {port} between the hosts, or {hint}"),
            ),
            (None, Some(hosts)) => Topic::Peers.ok(format!("it reaches port {port} of {hosts}")),
            (None, None) => Topic::Peers.warning(
                format!("port {port} of the other hosts was not tried"),
                "install bash or nc; a deploy tries it anyway",
            ),
        })
    }
}
