//! Implements [`Networks`]: reconnects containers, and removes the networks that nothing needs.

use std::collections::HashMap;

use async_trait::async_trait;
use bollard::models::{EndpointSettings, NetworkConnectRequest, NetworkDisconnectRequest};
use bollard::query_parameters::EventsOptions;
use cutover_protocol::Failure;
use cutover_spec::{Engine, Network, NetworkMode, ReplicaField};
use futures_util::StreamExt;
use futures_util::future::ready;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use serde::Deserialize;

use super::engine::{engine_error, found};
use super::pod::PodLayout;
use super::raw_api::{Config, State};
use super::{Docker, labels, network};
use crate::{Launch, NeededNetworks, Networks, Runtime};

/// What the engine says of a container's networks.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attachments {
    config: Config,
    state: State,
    host_config: Option<Resolver>,
    network_settings: Option<Endpoints>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Resolver {
    dns: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Endpoints {
    networks: Option<HashMap<String, Endpoint>>,
}

#[derive(Deserialize)]
struct Endpoint {
    #[serde(rename = "IPAddress")]
    address: Option<String>,
    #[serde(rename = "NetworkID")]
    network_id: Option<String>,
}

impl Endpoint {
    fn has_address(&self) -> bool {
        self.address.as_ref().is_some_and(|address| !address.is_empty())
    }
}

impl Attachments {
    fn endpoints(&self) -> impl Iterator<Item = (&String, &Endpoint)> {
        self.network_settings.iter().flat_map(|settings| settings.networks.iter().flatten())
    }

    fn on(&self, network: &str) -> Option<&Endpoint> {
        self.endpoints().find(|(name, _)| *name == network).map(|(_, endpoint)| endpoint)
    }

    fn asks(&self, server: &str) -> bool {
        let mut servers = self.host_config.iter().flat_map(|host| host.dns.iter().flatten());
        servers.any(|own| own == server)
    }
}

impl Docker {
    /// None for a container that is missing, or not this installation's.
    async fn attachments(&self, container: &str) -> Result<Option<Attachments>, Failure> {
        let path = format!("/containers/{container}/json");
        let answer = found(self.call::<Attachments>(&path, None).await);
        let answer = answer.map_err(engine_error(format!("describe {container}")))?;
        let is_ours = |found: &labels::Labels| labels::are_ours(&self.home, found);
        Ok(answer.filter(|found| found.config.labels.as_ref().is_some_and(is_ours)))
    }

    async fn is_on(&self, container: &Attachments, wanted: &Network) -> Result<bool, Failure> {
        let Some(endpoint) = container.on(&network::name(&self.home, wanted)) else {
            return Ok(false);
        };
        if container.state.is_running() {
            return Ok(endpoint.has_address());
        }
        // Docker starts a container only on the very network that it had, and Podman goes by the name.
        let Some(present) = self.network(wanted).await? else { return Ok(false) };
        let had = endpoint.network_id.as_ref().filter(|id| !id.is_empty());
        Ok(self.engine == Engine::Podman || had.is_none() || had == present.id.as_ref())
    }
}

#[async_trait]
impl Networks for Docker {
    fn disconnections(&self) -> BoxStream<'_, ()> {
        let filters = [("type", "network"), ("event", "disconnect")];
        let filters = filters.map(|(key, value)| (key.to_owned(), vec![value.to_owned()]));
        // The request is sent when the stream is first polled; `since` covers the time until then.
        let since = Some(Timestamp::now().as_second().to_string());
        let options = EventsOptions { since, until: None, filters: Some(filters.into()) };
        // Every container that stops leaves its networks too.
        (self.api.events(Some(options)))
            .take_while(|event| ready(event.is_ok()))
            .filter_map(move |event| async move {
                let actor = event.ok()?.actor?;
                let named = actor.attributes.and_then(|mut all| all.remove("container"));
                let container = named.or(actor.id)?;
                self.attachments(&container).await.ok()??.state.is_running().then_some(())
            })
            .boxed()
    }

    async fn reconnect(&self, launch: &Launch) -> Result<Vec<Network>, Failure> {
        let Launch { name, service, template, .. } = launch;
        if template.app.options.network_mode != NetworkMode::Bridge {
            return Ok(Vec::new());
        }
        let container = PodLayout::of_launch(launch).map_or_else(|| name.clone(), |pod| pod.pause);
        let Some(before) = self.attachments(container.as_str()).await? else {
            return Ok(Vec::new());
        };
        let (names, mut left) = (&template.networking.names, Vec::new());
        // Its own address, and those of its name servers, are fixed when a container is created.
        let mut is_outdated = template.asks_for(ReplicaField::Address);
        // Podman empties the resolv.conf of a container that it disconnects, until its next start.
        let has_lost_dns = self.engine == Engine::Podman && before.state.is_running();
        for wanted in Network::all_of(&service.group, names) {
            if self.is_on(&before, &wanted).await? {
                continue;
            }
            let is_internal = names.internal_networks.contains(&wanted.name);
            if let Some(gateway) = self.ensure_network(&wanted, is_internal).await? {
                is_outdated |= !before.asks(&network::dns_server(gateway, template));
            }
            let network = network::name(&self.home, &wanted);
            if before.on(&network).is_some() {
                let request = NetworkDisconnectRequest {
                    container: container.to_string(),
                    force: Some(true),
                };
                // Where this fails, the next call says why.
                self.unless_silent(self.api.disconnect_network(&network, request)).await.ok();
            }
            let endpoint = EndpointSettings { aliases: self.aliases(launch), ..Default::default() };
            let request = NetworkConnectRequest {
                container: container.to_string(),
                endpoint_config: Some(endpoint),
            };
            let connected =
                self.unless_silent(self.api.connect_network(&network, request)).await.flatten();
            connected.map_err(engine_error(format!("connect {name} to {network}")))?;
            left.push(wanted);
        }
        // What an accessory wrote outside its volumes is data too.
        let is_replaced = (is_outdated || has_lost_dns) && !template.kind.is_accessory();
        if !left.is_empty() && (is_replaced || has_lost_dns) {
            self.stop(name, template.stop).await?;
            if is_replaced {
                self.remove(name).await?;
            }
        }
        Ok(left)
    }

    async fn remove_disconnected_gateways(&self) -> Result<Vec<String>, Failure> {
        let mut removed = Vec::new();
        for (name, _) in self.containers(&format!("{}=gateway", labels::KIND)).await? {
            // The addresses of the names went with its interface, so to connect it is not enough.
            if let Some(gateway) = self.attachments(&name).await?
                && gateway.state.is_running()
                && !gateway.endpoints().any(|(_, endpoint)| endpoint.has_address())
            {
                self.remove_container(&name).await?;
                removed.push(name);
            }
        }
        Ok(removed)
    }

    /// A network is needed before anything is created on it, and is then looked for under the same
    /// lock. So either it is spared here, or it is created again.
    async fn remove_unused(&self, needed: NeededNetworks<'_>) -> Result<(), Failure> {
        for name in self.own_networks().await? {
            let _guard = self.network_lock.lock().await;
            let is_needed = needed().iter().any(|own| network::name(&self.home, own) == name);
            if !is_needed && self.listed("network", &name).await?.is_empty() {
                self.remove_network(&name).await?;
            }
        }
        Ok(())
    }
}
