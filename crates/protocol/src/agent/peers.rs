//! Defines the calls that connect hosts as peers, and that query their failover cluster.

use crate::peers::{Peer, PeerConfig};
use cutover_spec::{Group, Host, ServiceName};
use serde::{Deserialize, Serialize};

/// Returns what other hosts need to know about this one, and about its members of a group.
#[derive(Debug, Serialize, Deserialize)]
pub struct GetPeerInfo {
    pub group: Option<Group>,
}

/// Asks what the host has of an accessory, and where else it knows it to be.
#[derive(Debug, Serialize, Deserialize)]
pub struct Locate {
    pub service: ServiceName,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Located {
    pub is_deployed: bool,
    /// The volumes that were created for it here. They outlast a `delete`.
    pub volumes: Vec<String>,
    /// The hosts in its file when it was last created here.
    pub deployed_to: Vec<Host>,
    /// The other hosts to which its internal name leads from here.
    pub reached_on: Vec<Host>,
    /// Some member of its group is deployed here.
    #[serde(default)]
    pub has_group: bool,
    /// A member here was deployed from a group file that lists it.
    #[serde(default)]
    pub is_declared: bool,
}

/// Merges into the host's peer configuration, and returns the result once the peer port is open.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConfigurePeers(pub PeerConfig);

/// Answers with the peers that the host cannot reach, and why.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckPeers(pub Vec<Peer>);

/// Removes one reason to have peers. After the last, the host closes its peer port and deletes its
/// peer configuration.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeavePeers {
    /// Forgets the service's other hosts, and the members of its group that run only elsewhere.
    Service(ServiceName),
    Cluster,
}

/// Marks the host as drained or not, for later deploys of spread services. It moves no replica.
#[derive(Debug, Serialize, Deserialize)]
pub struct Drain {
    pub is_drained: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GetOverview {}

/// Tells a host about a change to its group that it takes no part in, so that its next change gets
/// a higher sequence number.
#[derive(Debug, Serialize, Deserialize)]
pub struct RaiseSequence {
    pub group: Group,
    pub sequence: u64,
}

/// Returns the health of each endpoint of the host's etcd.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListEtcdMembers {}
