//! This host among others: its papers, its port for them, and whether it is drained.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::agent::LeavePeers;
use cutover_protocol::peers::{Endpoints, PeerConfig, PeerInfo};
use cutover_protocol::pool::{Failover, Overview};
use cutover_protocol::proxy::Request;
use cutover_spec::{Group, Host, ServiceName};
use cutover_state::store::{self, Stored};
use cutover_state::{StateDir, private_dir};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use super::certs::PeerCerts;
use crate::locked;
use crate::proxy::Proxies;
use crate::services::Services;
use crate::telemetry::machine;

/// The clock may be set, and a timer stands still while the machine sleeps.
const REVIEW_INTERVAL: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(2);
const FILE: &str = "standing.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerRecord {
    pub is_drained: bool,
    #[serde(rename = "papers")]
    pub config: Option<PeerConfig>,
    /// It has joined a cluster, and has yet to fetch the services that list it.
    pub is_newcomer: bool,
}

impl Stored for PeerRecord {
    const FORMAT: u32 = 2;
}

pub struct Peers {
    folder: PathBuf,
    proxies: Arc<Proxies>,
    /// While it cannot be read, the proxy's port stays as it is.
    standing: Mutex<Result<PeerRecord, Failure>>,
    certs: Mutex<Option<Arc<PeerCerts>>>,
    failover: Mutex<Failover>,
    /// Keeps one update of the proxy from overtaking another.
    sending: tokio::sync::Mutex<()>,
    changes: watch::Sender<()>,
}

/// The entries that stand or fall together: a named group's, or one service's.
pub fn are_related(one: &ServiceName, other: &ServiceName) -> bool {
    one == other || (one.group == other.group && one.group.is_named())
}

impl Peers {
    pub fn load(home: &StateDir, proxies: Arc<Proxies>) -> Self {
        let standing =
            store::read(&home.pool().join(FILE)).inspect_err(|error| tracing::error!("{error}"));
        Self {
            folder: home.pool(),
            proxies,
            standing: Mutex::new(standing.map(Option::unwrap_or_default).map_err(Failure::from)),
            certs: Mutex::default(),
            failover: Mutex::default(),
            sending: Default::default(),
            changes: watch::Sender::new(()),
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&PeerRecord) -> T) -> T {
        look(locked(&self.standing).as_ref().unwrap_or(&PeerRecord::default()))
    }

    pub fn config(&self) -> Option<PeerConfig> {
        self.read(|it| it.config.clone())
    }

    pub fn trouble(&self) -> Option<Failure> {
        locked(&self.standing).as_ref().err().cloned()
    }

    /// Changes it on disk, and only then in memory. Papers that nothing needs are dropped.
    pub fn write(&self, change: impl FnOnce(&mut PeerRecord)) -> Result<(), Failure> {
        let (mut kept, path) = (locked(&self.standing), self.folder.join(FILE));
        let mut standing = match &*kept {
            Ok(standing) => standing.clone(),
            // It may have been restored since.
            Err(_) => {
                store::read_or_set_aside(&path, |it| tracing::error!("{it}"))?.unwrap_or_default()
            }
        };
        change(&mut standing);
        standing.config.take_if(|it| it.directory.is_empty() && it.cluster.is_none());
        if kept.as_ref() != Ok(&standing) {
            private_dir(&self.folder)?;
            store::write(&path, &standing)?;
            *kept = Ok(standing);
            self.review();
        }
        Ok(())
    }

    /// Where else the service runs.
    pub fn endpoints(&self, service: &ServiceName) -> Option<Endpoints> {
        self.read(|standing| {
            let config = standing.config.as_ref()?;
            let mut found = config.directory.get(service)?.clone();
            found.peers.retain(|peer| peer.address != config.address);
            Some(found)
        })
    }

    /// How many of the service's hosts come before this one.
    pub fn rank_in(&self, service: &ServiceName) -> usize {
        let rank = |config: &PeerConfig| {
            config.directory.get(service)?.peers.iter().position(|it| it.address == config.address)
        };
        self.read(|standing| standing.config.as_ref().and_then(rank)).unwrap_or(0)
    }

    pub fn names(&self) -> BTreeSet<Host> {
        self.read(|it| it.config.as_ref().map(|config| config.names.clone())).unwrap_or_default()
    }

    /// None outside a cluster.
    pub fn failover(&self) -> Option<Failover> {
        let is_member = self.read(|it| it.config.as_ref().is_some_and(|it| it.cluster.is_some()));
        is_member.then(|| locked(&self.failover).clone())
    }

    /// Gives what was seen before.
    pub fn set_failover(&self, seen: Failover) -> Failover {
        std::mem::replace(&mut locked(&self.failover), seen)
    }

    /// Has [`Self::tend`] look again.
    pub fn review(&self) {
        self.changes.send_replace(());
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// This host's certificates, issued anew where they are due. None without papers.
    pub fn certs(&self) -> Result<Option<Arc<PeerCerts>>, Failure> {
        let mut kept = locked(&self.certs);
        *kept = match (self.config(), kept.take()) {
            (None, _) => None,
            (Some(config), Some(certs)) if certs.suit(&config) => Some(certs),
            (Some(config), _) => Some(Arc::new(PeerCerts::issue(&config, &self.etcd_folder())?)),
        };
        Ok(kept.clone())
    }

    fn etcd_folder(&self) -> PathBuf {
        self.folder.join("etcd")
    }

    pub async fn introduce(&self, group: Option<Group>, services: &Services) -> PeerInfo {
        let mut members = BTreeMap::new();
        for service in services
            .all()
            .iter()
            .filter(|it| Some(&it.name.group) == group.as_ref() && it.is_present())
        {
            members.insert(service.name.clone(), service.approach().await);
        }
        let (config, etcd_folder) = (self.config(), self.etcd_folder());
        // etcd's mount is checked before the host has the certificates that go there.
        if let Err(error) = cutover_state::private_dir(&etcd_folder) {
            tracing::warn!("failed to make the folder for etcd's certificates: {error}");
        }
        let last_sequence = group.map(|group| services.last_sequence(&group));
        PeerInfo {
            papers: config,
            addresses: machine::addresses(),
            members,
            etcd_folder,
            last_sequence,
        }
    }

    /// Where the port cannot be opened, all stays as it was.
    pub async fn enrol(
        &self,
        news: PeerConfig,
        services: &Services,
    ) -> Result<PeerConfig, Failure> {
        let before = self.read(PeerRecord::clone);
        let mut config = before.config.clone().unwrap_or_else(|| news.clone());
        let cluster = |config: &PeerConfig| config.cluster.as_ref().map(|it| it.id.clone());
        config.merge(news);
        let joins = cluster(&config) != before.config.as_ref().and_then(cluster);
        self.write(|it| {
            (it.config, it.is_newcomer) = (Some(config.clone()), it.is_newcomer || joins)
        })?;
        if let Err(failure) = self.send_station().await {
            self.write(|it| *it = before)?;
            return Err(failure);
        }
        self.tell(services);
        Ok(config)
    }

    pub fn part(&self, from: &LeavePeers) -> Result<(), Failure> {
        self.write(|standing| match (&mut standing.config, from) {
            (None, _) => {}
            (Some(config), LeavePeers::Cluster) => config.cluster = None,
            (Some(config), LeavePeers::Service(service)) => {
                let is_here =
                    |it: &Endpoints| it.peers.iter().any(|it| it.address == config.address);
                config.directory.retain(|name, it| {
                    name != service && (!are_related(name, service) || is_here(it))
                });
            }
        })
    }

    pub fn overview(&self) -> Overview {
        let (memory_used_bytes, memory_bytes) = machine::memory().unzip();
        Overview {
            is_drained: self.read(|it| it.is_drained),
            peer_address: self.read(|it| it.config.as_ref().map(|config| config.address)),
            failover: self.failover(),
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            load: machine::load(),
            memory_bytes,
            memory_used_bytes,
        }
    }

    /// Keeps the proxy's port and the services' routes in step with the papers, and renews.
    pub async fn tend(&self, services: &Services) {
        let mut changes = self.changes();
        loop {
            let outcome = match self.trouble() {
                // A host that never had papers has nothing to tell its proxy, which may be older.
                None if self.folder.exists() => self.bring_in_step(services).await,
                _ => Ok(()),
            };
            let rest = outcome.map_or_else(
                |failure| {
                    tracing::warn!("{failure}");
                    RETRY
                },
                |()| REVIEW_INTERVAL,
            );
            timeout(rest, changes.changed()).await.ok();
        }
    }

    async fn bring_in_step(&self, services: &Services) -> Result<(), Failure> {
        let present: Vec<_> = services.all().into_iter().filter(|it| it.is_present()).collect();
        let is_needed = |name: &ServiceName| present.iter().any(|it| are_related(&it.name, name));
        let pruned = self.write(|standing| {
            standing
                .config
                .iter_mut()
                .for_each(|it| it.directory.retain(|name, _| is_needed(name)));
        });
        self.tell(services);
        self.send_station().await.and(pruned)
    }

    fn tell(&self, services: &Services) {
        for name in self.config().iter().flat_map(|config| config.directory.keys()) {
            services.get(name);
        }
        services.all().iter().for_each(|service| service.review_peers());
    }

    async fn send_station(&self) -> Result<(), Failure> {
        let _turn = self.sending.lock().await;
        let station = self.certs()?.map(|certs| certs.station.clone());
        self.proxies.send(&Request::Station(station)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<PeerRecord>(&[
            include_str!("../../samples/standing.1.json"),
            include_str!("../../samples/standing.1-given-etcd.json"),
            include_str!("../../samples/standing.2.json"),
        ]);
    }
}
