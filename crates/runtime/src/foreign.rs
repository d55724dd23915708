//! Defines [`ForeignContainers`], the trait that finds, stops and starts what another tool has made.

use std::collections::BTreeMap;

use async_trait::async_trait;
use cutover_protocol::Failure;
use cutover_spec::{Group, Mount, MountSource, ServiceName};
use serde::{Deserialize, Serialize};

use crate::Launch;
use crate::project_search::{FoundProject, ProjectSearch};

#[async_trait]
pub trait ForeignContainers: Send + Sync {
    /// Refuses a new volume in place of Compose's, and an accessory beside another writer of its data.
    /// The containers in `replaced` will have stopped by then.
    async fn check_data(
        &self,
        launch: &Launch,
        replaced: &[ComposeContainer],
        allows_empty: bool,
    ) -> Result<(), Failure>;

    /// The containers of all Compose projects, less those of `compose run`.
    async fn compose_containers(&self) -> Result<Vec<ComposeContainer>, Failure>;

    /// The volumes of these mounts that do not exist, by their bare names. Each comes with what Compose's
    /// containers and volumes say that it has in its place.
    async fn compose_data(
        &self,
        service: &ServiceName,
        mounts: &[Mount],
    ) -> Result<BTreeMap<String, Option<MountSource>>, Failure>;

    /// Whether the engine has a volume, a network or an image that Compose has made for this project.
    async fn has_leftovers(&self, project: &str) -> Result<bool, Failure>;

    async fn find_project(&self, search: &ProjectSearch) -> Result<FoundProject, Failure>;

    /// Stops a container as its own settings say, and keeps the engine from starting it again.
    async fn disable(&self, container: &ComposeContainer) -> Result<(), Failure>;

    /// Gives a container its restart policy back. If it ran, this starts it and waits for its check.
    async fn restore(&self, container: &ComposeContainer) -> Result<(), Failure>;
}

/// A container as it was found. Hosts store this, so add fields only with defaults.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ComposeContainer {
    pub name: String,
    pub project: String,
    pub service: String,
    /// Its project's folder on the host.
    #[serde(default)]
    pub folder: Option<String>,
    /// Services of its project.
    pub depends_on: Vec<String>,
    pub is_running: bool,
    /// In the engine's words.
    pub restart_policy: serde_json::Value,
    /// The ports that it holds on the host.
    pub ports: Vec<u16>,
    /// Its volumes by their whole names, and its paths of the host.
    pub mounts: Vec<Mount>,
}

impl ComposeContainer {
    pub fn is_in(&self, group: &Group) -> bool {
        is_same_name(&self.project, group.as_str())
    }

    /// Whether this member does its work.
    pub fn is_of(&self, member: &ServiceName) -> bool {
        self.is_in(&member.group) && is_same_name(&self.service, member.service.as_str())
    }
}

/// Compose allows dots and runs of separators in a name, which an import has to respell.
pub(crate) fn is_same_name(theirs: &str, ours: &str) -> bool {
    let words = |name: &str| {
        let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
        words.map(str::to_lowercase).collect::<Vec<_>>()
    };
    words(theirs) == words(ours)
}
