//! Taking and ending leases.

use crate::report::ServiceStatus;
use cutover_plan::revision::StoredRevision;
use cutover_spec::{Group, Revision, ServiceName};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Leases a group to this connection. One holder may do so through several.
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
    /// A step that outlived its command holds the lock too, against all but a deploy of its revision.
    pub resumes: Option<Revision>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Locked {
    /// What every call of a change under this lease must carry.
    pub turn: Generation,
    pub held: Vec<StoredRevision>,
    pub status: ServiceStatus,
    /// The highest `Intent::sequence` that the host knows of in the service's group. None from an agent
    /// that would refuse one.
    #[serde(default)]
    pub last_sequence: Option<u64>,
}

/// A call for another generation than the service's next is refused. Repeating one does no harm.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub service: ServiceName,
    pub generation: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unlock(pub LeaseSubject);

/// What a lease is of.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseSubject {
    Group(Group),
    Service(ServiceName),
}
