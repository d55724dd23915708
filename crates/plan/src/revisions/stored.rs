//! Describes one stored revision: its name, its place in the order, and its status.

use std::cmp::Ordering;

use cutover_spec::Revision;
use serde::{Deserialize, Serialize};

/// A revision that one host stores. A Kubernetes cluster counts as one host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredRevision {
    pub revision: Revision,
    /// The revision that was asked for, before any suffix.
    pub base: Revision,
    /// Orders revisions, the same on every host.
    pub sequence: u64,
    pub standing: RevisionStatus,
    /// Whether its spec is the one that is about to be deployed.
    pub same_spec: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RevisionStatus {
    Current,
    Kept,
    /// Kept, but a rollback left it.
    RolledBack,
    /// It never went live, or was pruned. Its replicas may still be leaving.
    Abandoned,
}

impl RevisionStatus {
    /// The status that the current revision gets when another is committed. The first two arguments
    /// are their sequences, and `same_spec` says whether they run the same thing.
    ///
    /// A restart keeps both the sequence and the spec. What it replaces is dropped, because a copy
    /// would only crowd out a revision that is worth keeping. That also holds for an accessory's
    /// restart, which may change the spec.
    pub fn of_replaced(current: u64, next: u64, same_spec: bool, is_restart: bool) -> Self {
        match next.cmp(&current) {
            _ if is_restart => Self::Abandoned,
            Ordering::Equal if same_spec => Self::Abandoned,
            Ordering::Less => Self::RolledBack,
            _ => Self::Kept,
        }
    }
}

/// The newest of the revisions that the hosts run.
pub fn newest_running(hosts: &[Vec<StoredRevision>]) -> Option<&StoredRevision> {
    hosts
        .iter()
        .flatten()
        .filter(|stored| stored.standing == RevisionStatus::Current)
        .max_by_key(|stored| stored.sequence)
}
