//! Keeps a gateway running for each network of a named group that has a service here.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cutover_protocol::gateway::{GatewayEntry, Request, VERSION, is_internal};
use cutover_protocol::{Code, Failure, lines};
use cutover_runtime::Installation;
use cutover_spec::{Group, Network, ReplicaSpec, ServiceName};
use cutover_state::{ProxyDir, socket};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::locked;

const TIMEOUT: Duration = Duration::from_secs(10);
/// How often a gateway is told the host's DNS servers.
const HOST_DNS_INTERVAL: Duration = Duration::from_secs(10);

pub struct Gateways {
    home: ProxyDir,
    installation: Arc<dyn Installation>,
    groups: Mutex<BTreeMap<Group, Arc<tokio::sync::Mutex<GroupGateways>>>>,
}

#[derive(Default)]
struct GroupGateways {
    /// Every gateway gets every entry, so that it knows which names are on other networks.
    entries: BTreeMap<ServiceName, GatewayEntry>,
    /// For each gateway that has got them, the task that starts it again whenever it ends.
    supervisors: BTreeMap<Network, AbortOnDropHandle<()>>,
}

fn down(network: &Network) -> Failure {
    Failure::new(Code::ProxyDown, format!("the gateway of the group {network} does not answer"))
        .hint(format!("`docker logs` or `podman logs` of cutover-gateway-{network} says why"))
}

impl Gateways {
    pub fn new(home: ProxyDir, installation: Arc<dyn Installation>) -> Self {
        Self { home, installation, groups: Mutex::default() }
    }

    /// See [`Installation::prepare_networks`].
    pub async fn prepare_networks(
        &self,
        group: &Group,
        template: &ReplicaSpec,
    ) -> Result<(), Failure> {
        self.installation.prepare_networks(group, template).await
    }

    /// Tells the gateways a service's names and ports. A gateway comes with the first listing on its
    /// network, and goes with the last.
    pub async fn list(
        self: &Arc<Self>,
        service: &ServiceName,
        listing: Option<GatewayEntry>,
    ) -> Result<(), Failure> {
        let group = self.group(&service.group);
        let GroupGateways { entries, supervisors } = &mut *group.lock().await;
        let mut networks = self.networks(&service.group);
        entries.remove(service);
        if let Some(entry) = &listing {
            networks.extend(Network::all_of(&service.group, &entry.member(&service.service)));
            entries.insert(service.clone(), entry.clone());
        }
        for network in networks {
            self.ensure(&network, is_internal(entries, &network.name)).await?;
            if !supervisors.contains_key(&network) {
                for (other, entry) in entries.iter().filter(|(other, _)| *other != service) {
                    self.set(&network, other, Some(entry.clone())).await?;
                }
            }
            if self.set(&network, service, listing.clone()).await? > 0 {
                // A replica that starts next gets the host's servers, as it would of the engine.
                self.send_host_dns(&network).await;
                supervisors.entry(network.clone()).or_insert_with(|| self.supervise(network));
            } else {
                supervisors.remove(&network);
                self.installation.remove_gateway(&network).await?;
                fs_err::remove_dir_all(self.home.gateway(&network.to_string()))?;
            }
        }
        Ok(())
    }

    /// Replaces the group's gateways of an earlier version. That resets the connections through them,
    /// so an upgrade alone does not do it.
    pub async fn replace_outdated(self: &Arc<Self>, group: &Group) -> Result<(), Failure> {
        let gateways = self.group(group);
        let GroupGateways { entries, supervisors } = &mut *gateways.lock().await;
        for network in self.networks(group) {
            match timeout(TIMEOUT, self.call(&network, &Request::Version)).await {
                Ok(Some(Ok(..VERSION) | Err(_))) => {}
                _ => continue,
            }
            supervisors.remove(&network);
            let is_internal = is_internal(entries, &network.name);
            let started = self.installation.start_gateway(&network, is_internal).await;
            let started = started.and(self.ensure(&network, is_internal).await);
            supervisors.insert(network.clone(), self.supervise(network.clone()));
            started?;
            for (service, entry) in entries.iter() {
                self.set(&network, service, Some(entry.clone())).await?;
            }
        }
        Ok(())
    }

    fn group(&self, group: &Group) -> Arc<tokio::sync::Mutex<GroupGateways>> {
        locked(&self.groups).entry(group.clone()).or_default().clone()
    }

    /// The networks of the group that have a gateway, running or not.
    fn networks(&self, group: &Group) -> BTreeSet<Network> {
        let folders = std::fs::read_dir(self.home.gateway("")).into_iter().flatten().flatten();
        let networks = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
        networks.filter(|network: &Network| network.group == *group).collect()
    }

    async fn set(
        &self,
        network: &Network,
        service: &ServiceName,
        listing: Option<GatewayEntry>,
    ) -> Result<usize, Failure> {
        let request = Request::Set { service: service.clone(), listing };
        let answer = timeout(TIMEOUT, self.call(network, &request)).await;
        answer.ok().flatten().ok_or_else(|| down(network))?
    }

    /// A gateway that does not take them keeps those that it has.
    async fn send_host_dns(&self, network: &Network) {
        if let Some(servers) = self.installation.host_dns_servers() {
            timeout(TIMEOUT, self.call(network, &Request::SetHostDns(servers))).await.ok();
        }
    }

    async fn follow_host_dns(&self, network: &Network) -> Infallible {
        loop {
            self.send_host_dns(network).await;
            sleep(HOST_DNS_INTERVAL).await;
        }
    }

    async fn call(&self, network: &Network, request: &Request) -> Option<Result<usize, Failure>> {
        let mut stream =
            socket::connect(&self.home.gateway_socket(&network.to_string())).await.ok()?;
        lines::send(&mut stream, request).await.ok()?;
        lines::Reader::new(stream).next().await.ok()?
    }

    async fn ensure(&self, network: &Network, is_internal: bool) -> Result<(), Failure> {
        let path = self.home.gateway_socket(&network.to_string());
        let mut deadline = None;
        while socket::connect(&path).await.is_err() {
            match deadline {
                None => {
                    self.installation.start_gateway(network, is_internal).await?;
                    deadline = Some(Instant::now() + TIMEOUT);
                }
                Some(deadline) if Instant::now() > deadline => return Err(down(network)),
                Some(_) => sleep(Duration::from_millis(10)).await,
            }
        }
        Ok(())
    }

    /// Sends the entries again, since a gateway that starts may drop the addresses that it had saved.
    async fn revive(&self, network: &Network) -> Result<(), Failure> {
        let group = self.group(&network.group);
        let is_internal = is_internal(&group.lock().await.entries, &network.name);
        self.ensure(network, is_internal).await?;
        let gateways = group.lock().await;
        for (service, entry) in &gateways.entries {
            self.set(network, service, Some(entry.clone())).await?;
        }
        Ok(())
    }

    fn supervise(self: &Arc<Self>, network: Network) -> AbortOnDropHandle<()> {
        let gateways = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let watch = Request::Watch;
                tokio::select! {
                    _ = gateways.call(&network, &watch) => {}
                    never = gateways.follow_host_dns(&network) => match never {},
                }
                sleep(Duration::from_millis(300)).await;
                if let Err(failure) = gateways.revive(&network).await {
                    tracing::warn!("{failure}");
                }
            }
        }))
    }
}
