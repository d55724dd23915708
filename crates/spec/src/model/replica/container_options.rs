//! Holds the settings of the `container` block, which go to the engine or the cluster as they are.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Hosts store this. An option that is not set is left out, so that adding one changes no fingerprint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerOptions {
    /// The size of `/dev/shm`, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shm_size: Option<u64>,
    /// Linux capabilities beyond the engine's default ones, in capitals and without `CAP_`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub cap_add: BTreeSet<String>,
}

impl ContainerOptions {
    pub const SHM_PATH: &str = "/dev/shm";
}
