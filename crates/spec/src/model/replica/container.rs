//! Describes one container of a replica: the app, a sidecar or an `init` container.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    ContainerOptions, EphemeralMount, HealthSpec, ImageRef, Mount, Pull, ReplicaField, ReplicaName,
};

/// A process is described as a container with no image.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ContainerSpec {
    /// Present unless the runtime is `process`.
    pub image: Option<ImageRef>,
    /// In place of the image's. The image's own command then no longer applies.
    pub entrypoint: Vec<String>,
    /// Empty for the image's own command.
    pub command: Vec<String>,
    pub working_dir: Option<String>,
    pub run_as: Option<RunAs>,
    /// Its plain variables. The replica's spec has its secrets, and no name is in both.
    pub vars: BTreeMap<String, String>,
    /// The variables whose values each replica gets when it starts.
    pub replica_vars: BTreeMap<String, ReplicaField>,
    pub mounts: Vec<Mount>,
    pub ephemeral_mounts: Vec<EphemeralMount>,
    pub resources: Resources,
    pub health: HealthSpec,
    pub options: ContainerOptions,
}

impl ContainerSpec {
    /// The paths at which it has something that goes with the container.
    pub fn ephemeral_targets(&self) -> impl Iterator<Item = &String> {
        self.ephemeral_mounts.iter().map(|mount| &mount.target).chain(self.options.tmpfs.keys())
    }

    /// The paths at which it has anything mounted.
    pub fn targets(&self) -> impl Iterator<Item = &String> {
        self.mounts.iter().map(|mount| &mount.target).chain(self.ephemeral_targets())
    }
}

/// A sidecar, or an `init` container.
#[derive(Debug, Clone, PartialEq)]
pub struct NamedContainer {
    pub name: String,
    pub pull: Pull,
    /// Whether the replica is down while it is. Only a sidecar can say otherwise.
    pub is_essential: bool,
    pub spec: ContainerSpec,
}

impl NamedContainer {
    /// The key of one of its secrets in the replica's spec.
    pub fn secret_key(&self, own: &str) -> String {
        format!("{}:{own}", self.name)
    }

    /// The engine's name for it. No segment of a replica's name has two dashes in a row.
    pub fn name_in(&self, replica: &ReplicaName) -> ReplicaName {
        ReplicaName::observed(format!("{replica}--{}", self.name))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// Thousandths of a core.
    pub millicpus: Option<u32>,
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunAs {
    pub user: UserId,
    pub group: Option<UserId>,
}

impl fmt::Display for RunAs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.group {
            Some(group) => write!(f, "{}:{group}", self.user),
            None => write!(f, "{}", self.user),
        }
    }
}

/// A user or a group. Only the image knows the number of a name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum UserId {
    Number(u32),
    Name(String),
}

impl UserId {
    pub fn number(&self) -> Option<u32> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(name) => (name == "root").then_some(0),
        }
    }
}

impl fmt::Display for UserId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
