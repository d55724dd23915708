//! All services of the host, and the runtime's news for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cutover_protocol::agent::{Located, NameClaim};
use cutover_protocol::{Code, Failure};
use cutover_runtime::{Runtime, RuntimeEvent};
use cutover_spec::{Selector, ServiceName};
use cutover_state::store;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::time::{Instant, MissedTickBehavior};

use crate::locked;
use crate::service::{Service, Surroundings, separation};
use crate::telemetry::events::EventLog;

/// The events do the work; this only catches one that was lost.
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);

pub struct Services {
    surroundings: Surroundings,
    by_name: Mutex<BTreeMap<ServiceName, Arc<Service>>>,
}

impl Services {
    /// Takes over what runs, and restarts none of it.
    pub async fn adopt(surroundings: Surroundings) -> Result<Arc<Self>, Failure> {
        let Surroundings { home, runtime, proxies, .. } = &surroundings;
        let routes = proxies.elect().await;
        let instances = runtime.list().await?;
        let stored =
            store::list(&home.services())?.into_iter().filter_map(|(name, _)| name.parse().ok());
        let names: BTreeSet<ServiceName> = stored
            .chain(instances.iter().map(|instance| instance.service.clone()))
            .chain(routes.iter().map(|route| route.service.clone()))
            .collect();

        let mut by_name = BTreeMap::new();
        for name in names {
            let service = Service::load(name.clone(), surroundings.clone());
            let own = instances.iter().filter(|instance| instance.service == name);
            service.adopt(own, routes.iter().find(|route| route.service == name)).await;
            by_name.insert(name, service);
        }
        // Only now that no route leads to an address that is free may anything start and take one.
        for service in by_name.values() {
            service.start(
                service.waits_for().iter().filter_map(|need| by_name.get(need).cloned()).collect(),
            );
        }
        Ok(Arc::new(Self { surroundings, by_name: Mutex::new(by_name) }))
    }

    pub fn runtime(&self) -> &dyn Runtime {
        &*self.surroundings.runtime
    }

    pub fn events(&self) -> &EventLog {
        &self.surroundings.events
    }

    pub fn get(&self, name: &ServiceName) -> Arc<Service> {
        let start = || {
            let service = Service::load(name.clone(), self.surroundings.clone());
            service.start(Vec::new());
            service
        };
        locked(&self.by_name).entry(name.clone()).or_insert_with(start).clone()
    }

    pub fn all(&self) -> Vec<Arc<Service>> {
        locked(&self.by_name).values().cloned().collect()
    }

    pub fn select(&self, selector: &Selector) -> Vec<Arc<Service>> {
        self.all().into_iter().filter(|service| selector.matches(&service.name)).collect()
    }

    /// Volumes count too, since they outlive their services.
    pub async fn check_claim(
        &self,
        NameClaim { group, environment }: &NameClaim,
    ) -> Result<(), Failure> {
        self.all().iter().try_for_each(|it| it.check_claim(group, environment.as_ref()))?;
        let Some(storage) = self.runtime().storage() else { return Ok(()) };
        for (volume, holder) in storage.group_volumes(group).await? {
            let volume = format!("the volume {volume}");
            separation::check_claim(group, environment.as_ref(), &volume, holder.as_ref())?;
        }
        Ok(())
    }

    pub async fn locate(&self, name: &ServiceName) -> Result<Located, Failure> {
        let status = self.get(name).status();
        let peers = self.surroundings.peers.endpoints(name).map(|found| found.peers);
        let peers = peers.into_iter().flatten().map(|peer| peer.host);
        Ok(Located {
            is_deployed: status.is_deployed,
            volumes: match self.runtime().storage() {
                Some(storage) => storage.owned_volumes(name).await?,
                None => Vec::new(),
            },
            deployed_to: if status.is_deployed { status.deployed_to } else { Vec::new() },
            reached_on: peers.collect(),
        })
    }

    /// Passes on the runtime's news until the runtime is lost. An engine that has restarted has a new
    /// socket, which only a new start of the agent's container can see.
    pub async fn observe(&self, mut changes: BoxStream<'static, RuntimeEvent>) -> Failure {
        let mut resync =
            tokio::time::interval_at(Instant::now() + RESYNC_INTERVAL, RESYNC_INTERVAL);
        resync.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                change = changes.next() => match change {
                    Some(RuntimeEvent { service, name }) => self.get(&service).suspect([name]),
                    None => {
                        tokio::time::sleep(Duration::from_millis(200)).await;
                        changes = self.runtime().watch();
                        if let Err(failure) = self.resync().await {
                            return Failure::new(Code::Engine, format!("the runtime is lost: {failure}"));
                        }
                    }
                },
                _ = resync.tick() => {
                    if let Err(failure) = self.resync().await {
                        tracing::warn!("{failure}");
                    }
                }
            }
        }
    }

    async fn resync(&self) -> Result<(), Failure> {
        for instance in self.runtime().list().await? {
            self.get(&instance.service).suspect([instance.name]);
        }
        for service in self.all() {
            service.suspect(service.runs().into_iter().map(|(name, _)| name));
            service.restore_volume_holder();
        }
        Ok(())
    }
}
