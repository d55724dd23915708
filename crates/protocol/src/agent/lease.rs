//! Defines the calls that take and release the lease on a service or a group.

use crate::status::ServiceStatus;
use cutover_plan::revisions::StoredRevision;
use cutover_spec::{Group, Revision, ServiceName};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What to do about a lock that another command holds.
pub const LOCKED_HINT: &str = "try again when that command has ended, or wait for it with `--wait-lock 5m`; \
    if it waits for a migration or a task that hangs, `cutover abort` ends that";

/// Says which command this connection belongs to, so that a command which one of its steps starts can
/// work under its leases. It comes before the leases are asked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identify {
    /// Its name, for a refusal.
    pub command: String,
    /// What its steps get.
    pub token: String,
    /// The tokens of the commands whose steps have started it.
    pub outer_tokens: Vec<String>,
    /// It leaves replicas and revisions alone, and so may run in the middle of a rollout.
    pub may_share: bool,
}

/// Leases a group to this connection. One holder may take it through several connections.
#[derive(Debug, Serialize, Deserialize)]
pub struct LockGroup {
    pub group: Group,
    pub holder: String,
    pub wait: Duration,
}

/// Leases a service to this connection.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lock {
    pub service: ServiceName,
    pub holder: String,
    pub wait: Duration,
    /// A step that outlived its command still holds the lock. Only a deploy of this revision may
    /// take it over.
    pub resumes: Option<Revision>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Locked {
    /// What every call of a change under this lease must carry.
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub held: Vec<StoredRevision>,
    pub status: ServiceStatus,
    /// The highest `Intent::sequence` that the host knows of in the service's group. None from an
    /// agent that has no such counter, and would refuse one.
    pub last_sequence: Option<u64>,
}

/// Identifies one change of a service. A call for any generation but the next is refused, and
/// repeating a call is safe.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub service: ServiceName,
    pub generation: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unlock(pub LeaseSubject);

/// What a lease covers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseSubject {
    Group(Group),
    Service(ServiceName),
}

impl std::fmt::Display for LeaseSubject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Group(group) => write!(f, "the group {group}"),
            Self::Service(service) => write!(f, "{service}"),
        }
    }
}
