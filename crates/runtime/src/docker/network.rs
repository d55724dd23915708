//! Creates a bridge for each network of a group, chooses its subnet, and puts containers on it.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use bollard::models::{
    ContainerCreateBody, EndpointSettings, Ipam, IpamConfig, NetworkConnectRequest,
    NetworkCreateRequest, NetworkInspect, NetworkingConfig,
};
use bollard::query_parameters::ListNetworksOptions;
use cutover_protocol::gateway::MEMBERS_ONLY_OFFSET;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Engine, Group, MemberNames, Network, NetworkMode, PortMapping, ReplicaSpec};
use cutover_state::StateDir;
use ipnet::{IpAdd, Ipv4Net};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::engine::{engine_error, found};
use super::raw_api::NetworkSettings;
use super::{Docker, labels};
use crate::Launch;

pub fn name(home: &StateDir, network: &Network) -> String {
    home.marked(&format!("cutover.{network}"))
}

/// The label that lists a container's networks, separated by commas, unless it has only the default.
const NETWORKS: &str = "cutover.networks";

/// The label that gives the address of a network's gateway, as a container was created with it.
fn gateway_label(network: &Network) -> String {
    format!("cutover.gateway.{network}")
}

/// Which of a gateway's DNS servers a container asks.
pub(super) fn dns_server(gateway: Ipv4Net, template: &ReplicaSpec) -> String {
    let has_own = !template.app.options.dns.is_empty();
    let offset = if has_own { u32::from(MEMBERS_ONLY_OFFSET) } else { 0 };
    gateway.addr().saturating_add(offset).to_string()
}

/// The addresses of a container with these labels, in the order of its networks.
pub fn addresses(
    home: &StateDir,
    group: &Group,
    labels: &labels::Labels,
    settings: Option<NetworkSettings>,
) -> Vec<IpAddr> {
    let listed = labels.get(NETWORKS).into_iter().flat_map(|text| text.split(','));
    let networks = listed.filter_map(|name| name.parse().ok()).collect();
    let networks = Network::all_of(group, &MemberNames { networks, ..MemberNames::default() });
    networks
        .iter()
        .filter_map(|network| settings.as_ref()?.address_in(&name(home, network)))
        .collect()
}

/// A smaller subnet's lower half has no room for the bridge, the gateway and its 120 names.
const MAX_PREFIX: u8 = 24;
/// Spare subnets come from here when the engine's own pools are used up.
const SPARE_POOL: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 208, 0, 0), 14);
const SPARE_PREFIX: u8 = 22;

/// The IPv4 subnets of a network.
fn subnets(network: &NetworkInspect) -> impl Iterator<Item = Ipv4Net> {
    let configs = network.ipam.iter().flat_map(|ipam| ipam.config.iter().flatten());
    configs.filter_map(|config| config.subnet.as_ref()?.parse().ok())
}

fn subnet_for_gateway(network: &NetworkInspect) -> Option<Ipv4Net> {
    subnets(network).find(|subnet| (1..=MAX_PREFIX).contains(&subnet.prefix_len()))
}

/// The addresses that the engine may give to containers. Only a named group has such a limit: its
/// lower half is kept for the gateway.
fn container_range(subnet: Ipv4Net, group: &Group) -> Option<Ipv4Net> {
    if group.is_named() { subnet.subnets(subnet.prefix_len() + 1).ok()?.last() } else { None }
}

fn ipam_config(subnet: Ipv4Net, group: &Group) -> IpamConfig {
    IpamConfig {
        subnet: Some(subnet.to_string()),
        gateway: Some(subnet.network().saturating_add(1).to_string()),
        ip_range: container_range(subnet, group).map(|range| range.to_string()),
        auxiliary_addresses: None,
    }
}

#[derive(Deserialize)]
struct PodmanNetwork {
    name: Option<String>,
    labels: Option<labels::Labels>,
    subnets: Option<Vec<PodmanSubnet>>,
    internal: Option<bool>,
}

#[derive(Deserialize)]
struct PodmanSubnet {
    subnet: Option<String>,
}

impl Docker {
    /// Refuses a spec that cannot have its networks as it describes them.
    pub(super) async fn check_networks(
        &self,
        group: &Group,
        template: &ReplicaSpec,
    ) -> Result<(), Failure> {
        let (names, options) = (&template.networking.names, &template.app.options);
        if !group.is_named() || options.network_mode != NetworkMode::Bridge {
            return Ok(());
        }
        // No server of the engine's asks them in turn. musl asks all at once, and takes the first
        // answer, which may be an outside server's that no member has that name.
        if self.engine == Engine::Podman && !options.dns.is_empty() {
            return Failure::unsupported_host(
                "Podman does not take `container.dns` in a group, whose names those servers could hide",
                "remove it, and name those servers on the host, or use `extra_hosts`",
            );
        }
        for network in Network::all_of(group, names) {
            self.check_internal(&network, names.internal_networks.contains(&network.name)).await?;
        }
        Ok(())
    }

    /// No engine can change this setting of a network. So one that has the other is removed, unless it
    /// has members, as its gateway shows.
    async fn check_internal(&self, wanted: &Network, is_internal: bool) -> Result<(), Failure> {
        let _guard = self.network_lock.lock().await;
        let found = self.network(wanted).await?;
        if found.is_none_or(|found| found.internal.unwrap_or(false) == is_internal) {
            return Ok(());
        }
        if self.inspected(&self.gateway_name(wanted)).await?.is_none() {
            return self.remove_network(&name(&self.home, wanted)).await;
        }
        let change = if is_internal { "become" } else { "stop being" };
        let Network { group, name } = wanted;
        let message =
            format!("the network `{name}` of {group} is in use, and cannot {change} internal");
        Err(Failure::new(Code::NameTaken, message)
            .hint("give the network another name in `networks`, or delete its members first"))
    }

    /// Puts a container on its member's networks. Its name servers are their gateways, and then those
    /// of `container.dns`.
    pub(super) async fn join_networks(
        &self,
        launch: &Launch,
        body: &mut ContainerCreateBody,
    ) -> Result<(), Failure> {
        self.check_networks(&launch.service.group, &launch.template).await?;
        let (names, options) = (&launch.template.networking.names, &launch.template.app.options);
        let networks = Network::all_of(&launch.service.group, names);
        let (mut servers, mut endpoints) = (Vec::new(), HashMap::new());
        for network in &networks {
            let is_internal = names.internal_networks.contains(&network.name);
            if let Some(gateway) = self.ensure_network(network, is_internal).await? {
                servers.push(dns_server(gateway, &launch.template));
                labels::set(body, &gateway_label(network), gateway);
            }
            let endpoint = EndpointSettings { aliases: self.aliases(launch), ..Default::default() };
            endpoints.insert(name(&self.home, network), endpoint);
        }
        if !names.networks.is_empty() {
            let listed: Vec<_> = names.networks.iter().map(ToString::to_string).collect();
            labels::set(body, NETWORKS, listed.join(","));
        }
        if networks.len() > 1 || self.aliases(launch).is_some() {
            body.networking_config = Some(NetworkingConfig { endpoints_config: Some(endpoints) });
        }
        let host = body.host_config.get_or_insert_default();
        host.network_mode = networks.first().map(|network| name(&self.home, network));
        if !servers.is_empty() {
            servers.extend(options.dns.iter().map(ToString::to_string));
            host.dns = Some(servers);
            host.dns_options = self.host_dns.member_options(&options.dns_opt);
        }
        Ok(())
    }

    /// Docker's own DNS answers for an accessory from the moment that it starts, and so before its
    /// gateway knows the address. A mapped port needs the gateway's.
    pub(super) fn aliases(&self, Launch { service, template, .. }: &Launch) -> Option<Vec<String>> {
        let networking = &template.networking;
        let is_direct = template.kind.is_accessory()
            && !networking.mappings.iter().any(PortMapping::changes_port);
        let declared = service.as_declared(template.environment.as_ref());
        let is_bare = declared.group.is_named() && !networking.names.hides_bare_name;
        let mut aliases = networking.names.aliases.clone();
        aliases.extend([service.internal(), declared.internal()]);
        aliases.extend(is_bare.then(|| service.service.to_string()));
        (is_direct && self.engine == Engine::Docker).then(|| aliases.into_iter().collect())
    }

    /// Takes all but the first network out of `body`: before Docker 25, a container is created on one.
    pub(super) fn take_later_networks(
        &self,
        body: &mut ContainerCreateBody,
    ) -> Vec<(String, EndpointSettings)> {
        let first = body.host_config.as_ref().and_then(|host| host.network_mode.as_ref());
        let endpoints =
            body.networking_config.as_mut().and_then(|all| all.endpoints_config.as_mut());
        let later = endpoints.map(|all| all.extract_if(|name, _| Some(name) != first).collect());
        later.unwrap_or_default()
    }

    /// A container that lacks one of its networks is removed, or a retry would start it as it is.
    pub(super) async fn connect_networks(
        &self,
        container: &str,
        networks: Vec<(String, EndpointSettings)>,
    ) -> Result<(), Failure> {
        for (network, endpoint) in networks {
            let request = NetworkConnectRequest {
                container: container.to_owned(),
                endpoint_config: Some(endpoint),
            };
            let connect = self.api.connect_network(&network, request);
            if let Err(error) = self.unless_silent(connect).await.flatten() {
                self.remove_container(container).await?;
                return Err(engine_error(format!("connect a container to {network}"))(error));
            }
        }
        Ok(())
    }

    /// Creates a network if it is missing. For a named group, returns the fixed address
    /// of its gateway, with the subnet's prefix. The addresses after it are the gateway's too.
    pub(super) async fn ensure_network(
        &self,
        wanted: &Network,
        is_internal: bool,
    ) -> Result<Option<Ipv4Net>, Failure> {
        let _guard = self.network_lock.lock().await;
        let has_ip_range = |network: &NetworkInspect| {
            let mut configs = network.ipam.iter().flat_map(|ipam| ipam.config.iter().flatten());
            configs.any(|config| config.ip_range.as_ref().is_some_and(|range| !range.is_empty()))
        };
        let mut network = match self.network(wanted).await? {
            Some(network) => network,
            None => self.create_missing_network(wanted, is_internal).await?,
        };
        if !wanted.group.is_named() {
            return Ok(None);
        }
        // The engine chooses a subnet from the operator's pools, but allows fixed addresses only in
        // one that was asked for by name.
        if self.engine == Engine::Docker && !has_ip_range(&network) {
            let subnet =
                subnet_for_gateway(&network).or_else(|| spare(&[])).ok_or_else(no_subnet)?;
            self.remove_network(&name(&self.home, wanted)).await?;
            network = self.create_network(wanted, is_internal, Some(subnet)).await?;
        }
        let subnet = subnet_for_gateway(&network).ok_or_else(no_subnet)?;
        Ok(Some(Ipv4Net::new_assert(subnet.network().saturating_add(2), subnet.prefix_len())))
    }

    /// Containers that had the network still ask its gateway's address for names, so it gets the same
    /// subnet again if that is free. A gateway that had it cannot start on the new one.
    async fn create_missing_network(
        &self,
        wanted: &Network,
        is_internal: bool,
    ) -> Result<NetworkInspect, Failure> {
        let mut earlier = None;
        if wanted.group.is_named() {
            let (label, gateway) = (gateway_label(wanted), self.gateway_name(wanted));
            let members = self.containers(&label).await?;
            earlier = members.iter().find_map(|(_, all)| all.get(&label)?.parse::<Ipv4Net>().ok());
            let found = self.inspected(&gateway).await?.and_then(|found| found.config.labels);
            if found.is_some_and(|found| labels::are_ours(&self.home, &found)) {
                self.remove_container(&gateway).await?;
            }
        }
        if let Some(gateway) = earlier
            && let Ok(network) = self.create_on(wanted, is_internal, Some(gateway.trunc())).await
        {
            return Ok(network);
        }
        self.create_on(wanted, is_internal, None).await
    }

    async fn create_on(
        &self,
        wanted: &Network,
        is_internal: bool,
        subnet: Option<Ipv4Net>,
    ) -> Result<NetworkInspect, Failure> {
        match self.engine {
            Engine::Docker => self.create_network(wanted, is_internal, subnet).await,
            Engine::Podman => self.create_podman_network(wanted, is_internal, subnet).await,
        }
    }

    /// The names of this installation's networks.
    pub(super) async fn own_networks(&self) -> Result<Vec<String>, Failure> {
        let all: Vec<_> = match self.engine {
            Engine::Docker => {
                let options = ListNetworksOptions { filters: Some(labels::filter(labels::KIND)) };
                let listed =
                    self.unless_silent(self.api.list_networks(Some(options))).await.flatten();
                let listed = listed.map_err(engine_error("list networks"))?;
                listed.into_iter().map(|network| (network.name, network.labels)).collect()
            }
            Engine::Podman => {
                let listed = self.podman_networks().await?;
                listed.into_iter().map(|network| (network.name, network.labels)).collect()
            }
        };
        let is_ours = |found: &labels::Labels| labels::are_ours(&self.home, found);
        let own = all.into_iter().filter(|(_, found)| found.as_ref().is_some_and(is_ours));
        Ok(own.filter_map(|(name, _)| name).collect())
    }

    pub(super) async fn remove_network(&self, name: &str) -> Result<(), Failure> {
        let removed = self.unless_silent(self.api.remove_network(name)).await.flatten();
        removed.map_err(engine_error(format!("remove the network {name}")))
    }

    pub(super) async fn network(
        &self,
        wanted: &Network,
    ) -> Result<Option<NetworkInspect>, Failure> {
        let name = name(&self.home, wanted);
        let has_name = |network: &NetworkInspect| network.name.as_ref() == Some(&name);
        let network = match self.engine {
            Engine::Docker => {
                found(self.unless_silent(self.api.inspect_network(&name, None)).await.flatten())
                    .map_err(engine_error(format!("look for the network {name}")))?
            }
            Engine::Podman => self.podman_networks().await?.into_iter().find(has_name),
        };
        if let Some(found) = &network
            && !labels::are_ours(&self.home, &found.labels.clone().unwrap_or_default())
        {
            let message = format!("the network {name} is not cutover's");
            return Err(Failure::new(Code::NameTaken, message)
                .hint("remove that network, or use another group"));
        }
        Ok(network)
    }

    async fn create_network(
        &self,
        wanted: &Network,
        is_internal: bool,
        subnet: Option<Ipv4Net>,
    ) -> Result<NetworkInspect, Failure> {
        let name = name(&self.home, wanted);
        let create = |subnet: Option<Ipv4Net>| {
            self.api.create_network(NetworkCreateRequest {
                name: name.clone(),
                driver: Some("bridge".to_owned()),
                internal: Some(is_internal),
                labels: Some(self.network_labels(wanted)),
                ipam: Some(Ipam {
                    config: subnet.map(|subnet| vec![ipam_config(subnet, &wanted.group)]),
                    ..Ipam::default()
                }),
                ..NetworkCreateRequest::default()
            })
        };
        let mut created = self.unless_silent(create(subnet)).await.flatten();
        // The engine's own pools end at about 30 networks.
        if created.as_ref().is_err_and(|error| error.to_string().contains("address pool")) {
            created =
                self.unless_silent(create(Some(spare(&[]).ok_or_else(no_subnet)?))).await.flatten();
        }
        created.map_err(engine_error(format!("create the network {name}")))?;
        self.network(wanted).await?.ok_or_else(no_subnet)
    }

    /// Only Podman's own API can isolate a network, halve it and switch its DNS off. Its own pools
    /// give a /24, which is too small to halve.
    async fn create_podman_network(
        &self,
        wanted: &Network,
        is_internal: bool,
        subnet: Option<Ipv4Net>,
    ) -> Result<NetworkInspect, Failure> {
        let name = name(&self.home, wanted);
        // A network that no container uses has no bridge, and so no route.
        let others = self.podman_networks().await?;
        let taken: Vec<_> = others.iter().flat_map(subnets).collect();
        let subnet = subnet.or_else(|| spare(&taken)).ok_or_else(no_subnet)?;
        let range = container_range(subnet, &wanted.group)
            .map(|range| json!({"start_ip": range.network(), "end_ip": range.hosts().next_back()}));
        let request = json!({
            "name": name,
            "driver": "bridge",
            "internal": is_internal,
            "labels": self.network_labels(wanted),
            "dns_enabled": !wanted.group.is_named(),
            "options": {"isolate": "true"},
            "subnets": [{
                "subnet": subnet,
                "gateway": subnet.network().saturating_add(1),
                "lease_range": range,
            }],
        });
        let created = self.call::<IgnoredAny>("/v4.0.0/libpod/networks/create", Some(request));
        created.await.map_err(engine_error(format!("create the network {name}")))?;
        self.network(wanted).await?.ok_or_else(no_subnet)
    }

    /// Uses Podman's own API: after a call to the Docker-compatible one, Podman 4 forgets that a
    /// network is isolated until it restarts.
    async fn podman_networks(&self) -> Result<Vec<NetworkInspect>, Failure> {
        let listed = self.call::<Vec<PodmanNetwork>>("/v4.0.0/libpod/networks/json", None).await;
        let describe = |PodmanNetwork { name, labels, subnets, internal }| {
            let config =
                |found: PodmanSubnet| IpamConfig { subnet: found.subnet, ..Default::default() };
            let config = subnets.map(|all| all.into_iter().map(config).collect());
            let ipam = Some(Ipam { config, ..Ipam::default() });
            NetworkInspect { name, labels, ipam, internal, ..NetworkInspect::default() }
        };
        Ok(listed.map_err(engine_error("list networks"))?.into_iter().map(describe).collect())
    }

    fn network_labels(&self, wanted: &Network) -> labels::Labels {
        let mut labels = labels::of_kind(&self.home, "network");
        labels.insert(labels::GROUP.to_owned(), wanted.group.to_string());
        labels
    }
}

fn no_subnet() -> Failure {
    Failure::new(Code::Engine, "no subnet is free for the group's network")
        .hint("remove unused networks (`docker network prune`), or widen the engine's `default-address-pools`")
}

fn spare(taken: &[Ipv4Net]) -> Option<Ipv4Net> {
    spare_subnet(&std::fs::read_to_string("/proc/net/route").unwrap_or_default(), taken)
}

/// The first spare subnet that overlaps neither `taken` nor a route of the host. The routes include
/// the engine's bridges. The default route does not count.
fn spare_subnet(route_table: &str, taken: &[Ipv4Net]) -> Option<Ipv4Net> {
    let address =
        |hex: &str| Some(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes()));
    let routes = route_table.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        Ipv4Net::with_netmask(address(fields.get(1)?)?, address(fields.get(7)?)?).ok()
    });
    let mut used: Vec<_> = routes.filter(|route| route.prefix_len() > 0).collect();
    used.extend(taken);
    let overlaps = |a: &Ipv4Net, b: &Ipv4Net| a.contains(b) || b.contains(a);
    let mut candidates = SPARE_POOL.subnets(SPARE_PREFIX).ok()?;
    candidates.find(|subnet| !used.iter().any(|other| overlaps(subnet, other)))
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
        assert_eq!(spare_subnet(table, &[]), "10.208.8.0/22".parse().ok());
        let idle = "10.208.9.64/26".parse().unwrap();
        assert_eq!(spare_subnet(table, &[idle]), "10.208.12.0/22".parse().ok());
        assert_eq!(spare_subnet("eth0 0000000A 0 0001 0 0 0 000000FF", &[]), None);
    }

    #[test]
    fn a_named_groups_containers_get_the_upper_half() {
        let subnet = "10.208.4.0/22".parse().unwrap();
        let config = ipam_config(subnet, &"shop".parse().unwrap());
        assert_eq!(config.gateway.unwrap(), "10.208.4.1");
        assert_eq!(config.ip_range.unwrap(), "10.208.6.0/23");
        assert_eq!(ipam_config(subnet, &Group::default()).ip_range, None);
    }
}
