//! Defines what a host stores of its problems, so that a new agent neither repeats nor forgets one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use cutover_protocol::problem::Problem;
use cutover_spec::{ReplicaName, Revision, ServiceName};
use cutover_state::store::Stored;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::announcements::{Announcements, Key};
use super::requests::RequestHealth;
use super::seconds_between;

/// For how many seconds an out-of-memory kill counts.
const KILL_WINDOW: u64 = 1800;
/// The engine may tell of one kill several times, and the replica's exit tells of it again.
const SAME_KILL: u64 = 5;
const MAX_KILLS: usize = 100;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HealthRecord {
    pub services: BTreeMap<ServiceName, RevisionHealth>,
    pub announcements: Announcements,
    /// The peers that have ever answered. A firewall may keep the others from doing so.
    pub reached: BTreeSet<SocketAddr>,
    /// When each service's current problems were first seen.
    #[serde(skip)]
    pub first_seen: BTreeMap<ServiceName, BTreeMap<Key, Timestamp>>,
}

impl Stored for HealthRecord {
    const FORMAT: u32 = 1;
}

impl HealthRecord {
    /// What is known against a service's current revision. A new one starts afresh.
    pub fn of(&mut self, service: &ServiceName, revision: &Revision) -> &mut RevisionHealth {
        let fresh = || {
            let (requests, kills, failed_run) = Default::default();
            RevisionHealth { revision: revision.clone(), requests, kills, failed_run }
        };
        let known = self.services.entry(service.clone()).or_insert_with(fresh);
        if known.revision != *revision {
            *known = fresh();
        }
        known
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RevisionHealth {
    revision: Revision,
    pub requests: RequestHealth,
    kills: Vec<Kill>,
    /// It stays while the next run is under way.
    pub failed_run: Option<Problem>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kill {
    pub replica: ReplicaName,
    pub time: Timestamp,
    pub limit_bytes: Option<u64>,
}

impl RevisionHealth {
    /// Says whether the kill is news.
    pub fn add_kill(&mut self, kill: Kill) -> bool {
        let is_same = |known: &Kill| {
            known.replica == kill.replica && seconds_between(known.time, kill.time) <= SAME_KILL
        };
        let is_new = !self.kills.iter().any(is_same);
        if is_new {
            self.kills.push(kill);
            self.kills.sort_by_key(|kill| kill.time);
            self.kills.drain(..self.kills.len().saturating_sub(MAX_KILLS));
        }
        is_new
    }

    /// Oldest first.
    pub fn recent_kills(&mut self, now: Timestamp) -> &[Kill] {
        self.kills.retain(|kill| seconds_between(now, kill.time) < KILL_WINDOW);
        &self.kills
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<HealthRecord>(&[include_str!(
            "../../../samples/health.1.json"
        )]);
    }
}
