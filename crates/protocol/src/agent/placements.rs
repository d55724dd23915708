//! Defines the call by which a host remembers where else its app runs.

use std::collections::BTreeSet;

use cutover_spec::{Host, ServiceName};
use serde::{Deserialize, Serialize};

use super::Generation;

/// Services, each with a host that it was deployed to.
pub type Placements = BTreeSet<(ServiceName, Host)>;

/// Stores what a later command must look for, should the file no longer list it.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetPlacements {
    pub generation: Generation,
    /// The other members' hosts, and the service's own that were dropped and may still run it.
    pub elsewhere: Placements,
    /// The hosts of the service's last deploy that are known not to run it any more.
    pub gone: Vec<Host>,
}
