//! Describes one container of a replica: the app, a sidecar or an `init` container.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{ContainerOptions, EphemeralMount, HealthSpec, ImageRef, Mount, Pull, ReplicaName};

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
    pub mounts: Vec<Mount>,
    pub ephemeral_mounts: Vec<EphemeralMount>,
    pub resources: Resources,
    pub health: HealthSpec,
    pub options: ContainerOptions,
}

/// A sidecar, or an `init` container.
#[derive(Debug, Clone, PartialEq)]
pub struct NamedContainer {
    pub name: String,
    pub pull: Pull,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunAs {
    pub user: u32,
    pub group: Option<u32>,
}

impl std::fmt::Display for RunAs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.group {
            Some(group) => write!(f, "{}:{group}", self.user),
            None => write!(f, "{}", self.user),
        }
    }
}
