//! Hosts as one pool: dealing out replicas, the way between hosts, drains, and the cluster.

pub(crate) mod absence;
pub(crate) mod budget;
mod cluster;
pub(crate) mod data_left_behind;
mod directory;
mod drain;
mod etcd;
pub(crate) mod gathering;
mod overview;
pub(crate) mod peering;
pub(crate) mod placing;

pub use self::cluster::{Formed, init, leave};
pub use self::drain::{Moved, drain};
pub use self::overview::{ClusterReport, HostOverview, cluster_status, hosts};
