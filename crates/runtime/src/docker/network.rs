//! One bridge network for each group.

use std::net::Ipv4Addr;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest, NetworkInspect};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Engine, Group};
use cutover_state::StateDir;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::engine::{found, refused};
use super::{Docker, labels};

pub fn name(home: &StateDir, group: &Group) -> String {
    home.marked(&format!("cutover.{group}"))
}

/// The fixed address of a named group's gateway. The addresses after it are the gateway's too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gateway {
    pub address: Ipv4Addr,
    pub prefix: u32,
}

/// A subnet whose lower half holds the bridge, the gateway and its 120 names.
#[derive(Debug, Clone, Copy)]
struct Subnet {
    base: u32,
    prefix: u32,
}

impl Subnet {
    fn of(network: &NetworkInspect) -> Option<Self> {
        Self::within(network.ipam.as_ref()?, 24)
    }

    fn within(ipam: &Ipam, longest_prefix: u32) -> Option<Self> {
        ipam.config.iter().flatten().find_map(|config| {
            let (base, prefix) = config.subnet.as_ref()?.split_once('/')?;
            let prefix =
                prefix.parse().ok().filter(|prefix| (1..=longest_prefix).contains(prefix))?;
            Some(Self { base: base.parse::<Ipv4Addr>().ok()?.to_bits(), prefix })
        })
    }

    fn at(self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.base + offset)
    }

    fn config(self, group: &Group) -> IpamConfig {
        let upper_half = format!("{}/{}", self.at(1 << (31 - self.prefix)), self.prefix + 1);
        IpamConfig {
            subnet: Some(format!("{}/{}", self.at(0), self.prefix)),
            gateway: Some(self.at(1).to_string()),
            ip_range: group.is_named().then_some(upper_half),
            auxiliary_addresses: None,
        }
    }
}

#[derive(Deserialize)]
struct PodmanNetwork {
    name: Option<String>,
    labels: Option<labels::Labels>,
    subnets: Option<Vec<PodmanSubnet>>,
}

#[derive(Deserialize)]
struct PodmanSubnet {
    subnet: Option<String>,
}

impl Docker {
    /// Gives the place of the gateway, where the group has one.
    pub(super) async fn ensure_network(&self, group: &Group) -> Result<Option<Gateway>, Failure> {
        let _turn = self.network_turn.lock().await;
        let is_halved = |network: &NetworkInspect| {
            network
                .ipam
                .iter()
                .flat_map(|ipam| ipam.config.iter().flatten())
                .any(|it| it.ip_range.as_ref().is_some_and(|range| !range.is_empty()))
        };
        let mut network = match self.network(group).await? {
            Some(network) => network,
            None if self.engine == Engine::Podman => self.create_podman_network(group).await?,
            None => self.create_network(group, None).await?,
        };
        if !group.is_named() {
            return Ok(None);
        }
        // The engine chooses a subnet from the operator's pools, but allows fixed addresses only in
        // one that was asked for by name.
        if self.engine == Engine::Docker && !is_halved(&network) {
            let subnet = Subnet::of(&network).or_else(|| spare(&[])).ok_or_else(no_subnet)?;
            let name = name(&self.home, group);
            self.api
                .remove_network(&name)
                .await
                .map_err(refused(format!("remove the network {name}")))?;
            network = self.create_network(group, Some(subnet)).await?;
        }
        let subnet = Subnet::of(&network).ok_or_else(no_subnet)?;
        Ok(Some(Gateway { address: subnet.at(2), prefix: subnet.prefix }))
    }

    async fn network(&self, group: &Group) -> Result<Option<NetworkInspect>, Failure> {
        let name = name(&self.home, group);
        let network = match self.engine {
            Engine::Docker => found(self.api.inspect_network(&name, None).await)
                .map_err(refused(format!("look for the network {name}")))?,
            Engine::Podman => {
                self.podman_networks().await?.into_iter().find(|it| it.name.as_ref() == Some(&name))
            }
        };
        if network
            .as_ref()
            .is_some_and(|it| !labels::are_ours(&self.home, &it.labels.clone().unwrap_or_default()))
        {
            return Err(Failure::new(
                Code::NameTaken,
                format!("the network {name} is not cutover's"),
            )
            .hint("remove that network, or use another group"));
        }
        Ok(network)
    }

    async fn create_network(
        &self,
        group: &Group,
        subnet: Option<Subnet>,
    ) -> Result<NetworkInspect, Failure> {
        let name = name(&self.home, group);
        let create = |subnet: Option<Subnet>| {
            self.api.create_network(NetworkCreateRequest {
                name: name.clone(),
                driver: Some("bridge".to_owned()),
                labels: Some(self.network_labels(group)),
                ipam: Some(Ipam {
                    config: subnet.map(|it| vec![it.config(group)]),
                    ..Ipam::default()
                }),
                ..NetworkCreateRequest::default()
            })
        };
        let mut created = create(subnet).await;
        // The engine's own pools end at about 30 networks.
        if created.as_ref().is_err_and(|error| error.to_string().contains("address pool")) {
            created = create(Some(spare(&[]).ok_or_else(no_subnet)?)).await;
        }
        created.map_err(refused(format!("create the network {name}")))?;
        self.network(group).await?.ok_or_else(no_subnet)
    }

    /// Only Podman's own API can isolate a network, halve it and switch its DNS off. Its own pools
    /// give a /24, which is too small to halve.
    async fn create_podman_network(&self, group: &Group) -> Result<NetworkInspect, Failure> {
        let name = name(&self.home, group);
        // A network that no container uses has no bridge, and so no route.
        let others = self.podman_networks().await?;
        let taken = others.iter().filter_map(|it| Subnet::within(it.ipam.as_ref()?, 32));
        let subnet = spare(&taken.collect::<Vec<_>>()).ok_or_else(no_subnet)?;
        let size = 1 << (32 - subnet.prefix);
        let range = json!({"start_ip": subnet.at(size / 2), "end_ip": subnet.at(size - 2)});
        let request = json!({
            "name": name,
            "driver": "bridge",
            "labels": self.network_labels(group),
            "dns_enabled": !group.is_named(),
            "options": {"isolate": "true"},
            "subnets": [{
                "subnet": format!("{}/{}", subnet.at(0), subnet.prefix),
                "gateway": subnet.at(1),
                "lease_range": group.is_named().then_some(range),
            }],
        });
        let created = self.call::<IgnoredAny>("/v4.0.0/libpod/networks/create", Some(request));
        created.await.map_err(refused(format!("create the network {name}")))?;
        self.network(group).await?.ok_or_else(no_subnet)
    }

    /// Asked in Docker's words, Podman 4 forgets that a network is isolated until it restarts.
    async fn podman_networks(&self) -> Result<Vec<NetworkInspect>, Failure> {
        let listed = self.call::<Vec<PodmanNetwork>>("/v4.0.0/libpod/networks/json", None).await;
        let describe = |PodmanNetwork { name, labels, subnets }| {
            let config = |it: PodmanSubnet| IpamConfig { subnet: it.subnet, ..Default::default() };
            let config = subnets.map(|all| all.into_iter().map(config).collect());
            let ipam = Some(Ipam { config, ..Ipam::default() });
            NetworkInspect { name, labels, ipam, ..NetworkInspect::default() }
        };
        Ok(listed.map_err(refused("list networks"))?.into_iter().map(describe).collect())
    }

    fn network_labels(&self, group: &Group) -> labels::Labels {
        let mut labels = labels::of_kind(&self.home, "network");
        labels.insert(labels::GROUP.to_owned(), group.to_string());
        labels
    }
}

fn no_subnet() -> Failure {
    Failure::new(Code::Engine, "no subnet is free for the group's network")
        .hint("remove unused networks (`docker network prune`), or widen the engine's `default-address-pools`")
}

fn spare(taken: &[Subnet]) -> Option<Subnet> {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    Some(Subnet { base: spare_subnet(&routes, taken)?.to_bits(), prefix: SPARE_PREFIX })
}

const SPARE_PREFIX: u32 = 22;

/// A part of 10.208.0.0/14 that no route of the host, the engine's bridges included, leads to.
fn spare_subnet(route_table: &str, taken: &[Subnet]) -> Option<Ipv4Addr> {
    let number = |hex: &str| u32::from_str_radix(hex, 16).ok().map(u32::from_be);
    let routes: Vec<(u32, u32)> = (route_table.lines())
        .filter_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            Some((number(fields.get(1)?)?, number(fields.get(7)?)?))
        })
        .filter(|(_, mask)| *mask != 0)
        .chain(taken.iter().map(|it| (it.base, u32::MAX << (32 - it.prefix))))
        .collect();
    let own_mask = u32::MAX << (32 - SPARE_PREFIX);
    (0..256)
        .map(|step| Ipv4Addr::new(10, 208, 0, 0).to_bits() + (step << (32 - SPARE_PREFIX)))
        .find(|subnet| {
            routes.iter().all(|(destination, mask)| (subnet ^ destination) & mask & own_mask != 0)
        })
        .map(Ipv4Addr::from_bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn a_spare_subnet_avoids_the_hosts_routes() {
        let table = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
                     eth0 00000000 0100000A 0003 0 0 0 00000000\n\
                     br-1 0000D00A 00000000 0001 0 0 0 00FCFFFF\n\
                     vpn0 0005D00A 00000000 0001 0 0 0 00FFFFFF\n";
        assert_eq!(spare_subnet(table, &[]), Some(Ipv4Addr::new(10, 208, 8, 0)));
        let idle = Subnet { base: Ipv4Addr::new(10, 208, 9, 64).to_bits(), prefix: 26 };
        assert_eq!(spare_subnet(table, &[idle]), Some(Ipv4Addr::new(10, 208, 12, 0)));
        assert_eq!(spare_subnet("eth0 0000000A 0 0001 0 0 0 000000FF", &[]), None);
    }
}
