//! One service, as its file declares it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{
    ArtifactSource, Engine, Etcd, GroupMember, Host, Kubernetes, Notify, Peering, Placement, Pull,
    Registry, ReplicaSpec, Revision, RolloutPolicy, RolloutStrategy, SecretPaths, SecretSource,
    ServiceName, ShortName, Ssh,
};

/// The most hosts that one file may list.
pub const MAX_HOSTS: usize = 1000;
/// The most replicas of one service on one host. Twice as many, in a rollout, fit on one bridge.
pub const MAX_REPLICAS: u32 = 500;
/// That one service publishes.
pub const MAX_PORTS: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Service {
    pub name: ServiceName,
    /// The file, as the user would write it from the working directory.
    pub path: PathBuf,
    /// The absolute path of the file's folder.
    pub folder: PathBuf,
    /// On a cluster, the one that stands for it.
    pub hosts: Vec<Host>,
    pub kubernetes: Option<Kubernetes>,
    pub ssh: Ssh,
    /// None for the one that a host has, Docker first.
    pub engine: Option<Engine>,
    /// On each host; with [`Placement::Spread`], in all.
    pub replicas: u32,
    pub placement: Placement,
    pub peering: Peering,
    pub etcd: Option<Etcd>,
    /// An accessory's `expose`.
    pub exposed: BTreeSet<u16>,
    /// The members of its group, itself included, where they must reach each other across hosts.
    pub group_members: Vec<GroupMember>,
    pub pull: Pull,
    pub origin: ArtifactSource,
    pub registry: Option<Registry>,
    pub revision: RevisionSource,
    /// A hash of the file as written, with its bases and overlays.
    pub content_revision: Revision,
    /// How many earlier revisions stay on a host for rollback.
    pub keep: u32,
    pub policy: RolloutPolicy,
    pub strategy: RolloutStrategy,
    /// Its `secrets` hold the values of `env.file`; those of `secret_sources` are still to be fetched.
    pub template: ReplicaSpec,
    pub secret_sources: BTreeMap<String, SecretSource>,
    /// Those of `proxy.basic_auth`, by user.
    pub password_sources: BTreeMap<String, SecretSource>,
    /// The files that its build or its `files` must leave out.
    pub secret_paths: SecretPaths,
    pub membership: Membership,
    /// Only an accessory has one.
    pub backup: Option<Backup>,
    pub notify: Vec<Notify>,
}

impl Service {
    /// Whether two entries of `hosts` mean one machine, whoever logs in there.
    pub fn is_same_host(&self, one: &Host, other: &Host) -> bool {
        self.ssh.machine(one) == self.ssh.machine(other)
    }
}

/// What a group file says of a member. It is empty outside a group. Hosts store it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// The `service` of every member, this one included.
    pub declared: BTreeSet<ShortName>,
    /// The members that it needs, directly or through others.
    pub needs: BTreeSet<ServiceName>,
}

/// Commands that run in the accessory's container.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backup {
    /// Writes the backup to its standard output.
    pub dump: Vec<String>,
    /// Reads it from its standard input.
    pub restore: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RevisionSource {
    /// Git's HEAD, or the content where there is no git.
    Git,
    Content,
}
