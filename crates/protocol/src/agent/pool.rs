//! Making hosts known to each other, and asking after their cluster.

use crate::peers::{Peer, PeerConfig};
use cutover_spec::{Group, Host, ServiceName};
use serde::{Deserialize, Serialize};

/// Tells what other hosts need to know of this one, and of its members of a group.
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
    /// Those that were created for it here. They outlast a `delete`.
    pub volumes: Vec<String>,
    /// The hosts in its file when it was last created here.
    pub deployed_to: Vec<Host>,
    /// The other hosts to which its internal name leads from here.
    pub reached_on: Vec<Host>,
}

/// Adds to the host's papers, and answers with them once its port for other hosts is open.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConfigurePeers(pub PeerConfig);

/// Answers with the peers that the host cannot reach, and why.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckPeers(pub Vec<Peer>);

/// Ends a reason for peers. With the last, the host closes its port and drops its papers.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeavePeers {
    /// Its other hosts, and the members of its group that run only elsewhere.
    Service(ServiceName),
    Cluster,
}

/// Marks the host, for every later deploy of a spread service. It moves nothing itself.
#[derive(Debug, Serialize, Deserialize)]
pub struct Drain {
    pub is_drained: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GetOverview {}

/// Tells a host of a change to its group that it has no part in, so that its next one is counted higher.
#[derive(Debug, Serialize, Deserialize)]
pub struct RaiseSequence {
    pub group: Group,
    pub sequence: u64,
}

/// Asks each endpoint of the host's etcd how it fares.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListEtcdMembers {}
