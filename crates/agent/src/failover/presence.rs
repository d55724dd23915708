//! Defines what each host keeps in etcd under its lease, and renews that. It holds no secret.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use cutover_plan::placement::HostObservation;
use cutover_protocol::pool::PoolHost;
use cutover_protocol::status::Position;
use cutover_spec::{Host, Revision, ServiceName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::etcd::{Etcd, LeaseId, StoreRevision};

/// A host that is silent for this long is down.
pub const LEASE: Duration = Duration::from_secs(8);

/// Later releases read it too, so it only ever gains fields that have a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub address: SocketAddr,
    pub names: BTreeSet<Host>,
    /// Its spread services and daemons.
    pub services: BTreeMap<ServiceName, Heartbeat>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub ready: u32,
    pub revision: Revision,
    /// When the command began that last changed it here.
    pub changed: Option<Timestamp>,
    /// The hosts that were down for a change, and when that began.
    pub missed: Option<(Vec<Host>, Timestamp)>,
    /// The counters of those two changes.
    #[serde(default)]
    pub changed_sequence: u64,
    #[serde(default)]
    pub missed_sequence: u64,
}

impl Heartbeat {
    /// That of the last change here.
    pub fn position(&self) -> Option<Position> {
        Some(Position { sequence: self.changed_sequence, time: self.changed? })
    }
}

/// All hosts that hold a lease.
pub struct ClusterView<'a> {
    pub up: &'a [Presence],
    /// The hosts whose silence means that they are down.
    pub watched: &'a BTreeSet<Host>,
    /// No host has come or gone for a while.
    pub is_steady: bool,
}

impl ClusterView<'_> {
    pub fn find(&self, host: &Host) -> Option<&Presence> {
        let machine = host.machine();
        self.up.iter().find(|host| host.names.contains(&machine))
    }

    pub fn observation(&self, service: &ServiceName, member: &PoolHost) -> HostObservation {
        match self.find(&member.host) {
            _ if member.is_drained => HostObservation::Drained,
            Some(host) => HostObservation::Up(
                host.services.get(service).map_or(0, |heartbeat| heartbeat.ready),
            ),
            None if self.watched.contains(&member.host.machine()) => HostObservation::Down,
            None => HostObservation::Unwatched,
        }
    }
}

/// This host's lease, and what it has last read.
#[derive(Default)]
pub struct EtcdSession {
    pub lease: Option<LeaseId>,
    written: Option<Presence>,
    read_at: Option<StoreRevision>,
    pub up: Vec<Presence>,
}

impl EtcdSession {
    /// While nothing changes, this is one small call.
    pub async fn renew(
        &mut self,
        etcd: &mut Etcd,
        folder: &str,
        own: &Presence,
    ) -> Result<(), String> {
        let mut revision = match &self.lease {
            Some(lease) => etcd.renew(lease).await?,
            None => None,
        };
        let lease = match self.lease.as_ref().filter(|_| revision.is_some()) {
            Some(lease) => lease,
            None => {
                self.written = None;
                self.lease.insert(etcd.grant(LEASE).await?)
            }
        };
        if self.written.as_ref() != Some(own) {
            let value = serde_json::to_vec(own).map_err(|error| error.to_string())?;
            self.written = None;
            etcd.put(&format!("{folder}/{}", own.address), &value, lease).await?;
            (self.written, revision) = (Some(own.clone()), None);
        }
        if revision.is_none() || revision != self.read_at {
            let (revision, values) = etcd.list(folder).await?;
            self.up = values.iter().filter_map(|host| serde_json::from_slice(host).ok()).collect();
            self.read_at = Some(revision);
            // After a restart, a key may have gone with the earlier agent's lease.
            self.written.take_if(|_| self.up.iter().all(|host| host.address != own.address));
        }
        Ok(())
    }
}
