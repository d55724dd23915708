//! How hosts know and reach each other. Hosts store most of this.
//!
//! A connection to a host's port is mutual TLS, then a [`TunnelRequest`] on one line, then one byte in answer.
//! After [`GRANTED`] it leads straight to what was wished for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use cutover_spec::{
    AppProtocol, Certificate, Etcd, Group, Host, ImageRef, ProxyOptions, ServiceName,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const GRANTED: u8 = b'y';
pub const DENIED: u8 = b'n';
/// A connection to another host's replica takes new requests for this long. The replica's drain waits
/// for the connection, and cannot tell it to end.
pub const RELAY_LIFE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TunnelRequest {
    /// Only to see that the host can be reached.
    Knock,
    /// A ready replica of that very host, so nothing is ever passed on twice.
    Replica { service: ServiceName, is_preview: bool },
    /// A port of an accessory.
    Port { service: ServiceName, port: u16 },
    /// The agent, which begins a TLS session of its own: the proxy is not to see the apps' secrets.
    Agent,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub host: Host,
    pub address: SocketAddr,
}

/// What one process shows to other hosts, and whom it believes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub certificate: Certificate,
    /// PEM.
    pub roots: BTreeSet<String>,
}

/// A proxy's port for other hosts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerListener {
    pub port: u16,
    pub credentials: Credentials,
}

/// The part of a route that concerns other hosts. Only a route that has one is open to them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerRelay {
    /// Those that may have a replica when this host has none.
    pub peers: Vec<Peer>,
    pub protocol: AppProtocol,
    /// The route's own targets all fail their check, and come after the peers.
    pub is_sick: bool,
    /// Where each port of an accessory of this host leads.
    pub ports: BTreeMap<u16, SocketAddr>,
}

/// A host's place among others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PeerConfig {
    /// With its key, from which the host renews its own certificates.
    pub authority: Certificate,
    /// Where hosts of two fleets have come to share a service, each believes both authorities.
    pub roots: BTreeSet<String>,
    pub address: SocketAddr,
    /// All that files have called it.
    pub names: BTreeSet<Host>,
    pub directory: BTreeMap<ServiceName, Endpoints>,
    pub cluster: Option<FailoverCluster>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoints {
    pub peers: Vec<Peer>,
    /// How the hosts of its group that lack it reach it. None where they do not.
    pub approach: Option<PeerRoute>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerRoute {
    pub ports: BTreeSet<u16>,
    pub protocol: AppProtocol,
    #[serde(rename = "handling")]
    pub options: ProxyOptions,
    /// See [`crate::gateway::Listing`].
    pub alias: Option<Group>,
    pub is_bare: bool,
}

/// Hosts that hold leases in one etcd.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailoverCluster {
    /// Keeps its keys from those of another in the same etcd.
    pub id: String,
    /// Of two records of one cluster, the later counts.
    pub changed: Timestamp,
    /// Only one of these can be missed, and have its replicas started elsewhere.
    pub hosts: BTreeSet<Host>,
    pub store: Store,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    /// An accessory on some of its hosts.
    Own(OwnEtcd),
    Given(Etcd),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnEtcd {
    /// Each with the address for its clients.
    pub members: Vec<Peer>,
    pub image: ImageRef,
    /// New whenever etcd is formed anew, so that no member of an earlier one gets in.
    pub token: String,
    /// Its own, since etcd reads its roots only as it starts.
    pub authority: Certificate,
}

impl OwnEtcd {
    /// In [`PeerInfo::etcd_folder`]: the host's certificate with its key, and the authority's.
    pub const FILES: [&str; 2] = ["own.pem", "root.pem"];
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PeerInfo {
    pub papers: Option<PeerConfig>,
    /// Of its interfaces. That of its default route comes first.
    pub addresses: Vec<IpAddr>,
    /// The group's members here, as they are prepared, or else as they run.
    pub members: BTreeMap<ServiceName, Option<PeerRoute>>,
    pub etcd_folder: PathBuf,
    /// As in [`crate::agent::Locked`].
    #[serde(default)]
    pub last_sequence: Option<u64>,
}

impl PeerConfig {
    /// Takes in what a command has brought. Another may have been here since that one looked.
    pub fn merge(&mut self, news: Self) {
        self.address = news.address;
        self.roots.extend(news.roots);
        self.names.extend(news.names);
        self.directory.extend(news.directory);
        let Some(mut cluster) = news.cluster else { return };
        match self.cluster.take().filter(|own| own.id == cluster.id) {
            Some(own) if own.changed > cluster.changed => cluster = own,
            Some(own) if own.changed == cluster.changed => cluster.hosts.extend(own.hosts),
            _ => {}
        }
        self.cluster = Some(cluster);
    }
}
