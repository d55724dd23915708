//! What an agent tells of its services. None of it holds a secret.

use std::net::SocketAddr;

use cutover_spec::{Host, ImageRef, ReplicaName, Revision, ServiceName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Failure;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub service: ServiceName,
    /// The committed revision.
    pub revision: Option<Revision>,
    pub image: Option<ImageRef>,
    /// The ready replicas that get traffic.
    pub live: u32,
    pub desired: u32,
    /// The count in the file that was deployed.
    pub declared: u32,
    pub health: Health,
    pub locked_by: Option<String>,
    /// The revisions that a rollback can return to, newest first.
    pub kept: Vec<Revision>,
    pub replicas: Vec<ReplicaStatus>,
    /// The hosts of the file that was deployed.
    pub deployed_to: Vec<Host>,
    /// What keeps the agent from looking after the service.
    pub trouble: Option<Failure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Healthy,
    Degraded,
    Down,
    Stopped,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub name: ReplicaName,
    pub revision: Option<Revision>,
    pub state: ReplicaState,
    pub address: Option<SocketAddr>,
    pub restarts: u32,
    /// The last result of its check, or how it ended.
    pub detail: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaState {
    Starting,
    Ready,
    /// Ready, and out of the route until a rollout is decided.
    Waiting,
    Unready,
    Exited,
    CrashLoop,
    Draining,
    Stopping,
}

/// One line of a service's history. Hosts store it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub intent: Intent,
    pub revision: Revision,
    pub image: Option<ImageRef>,
    pub replicas: u32,
    pub outcome: Outcome,
    pub reason: Option<String>,
}

/// Who set out to do what. The time is the CLI's, so it tells one command apart on all hosts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub time: Timestamp,
    pub action: Action,
    pub user: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Deploy,
    Scale,
    Rollback,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Running,
    Succeeded,
    Failed,
    Interrupted,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    pub time: Timestamp,
    pub replica: ReplicaName,
    pub text: String,
}

/// An image as one host's engine knows it. Hosts store it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    /// Where a registry has this very image.
    pub digests: Vec<ImageRef>,
    pub architecture: String,
    /// A hash of its layers and settings. Two imports of one archive differ in their IDs alone.
    pub content: String,
}

impl Image {
    /// One digest stands for an image of each architecture. Without digests, images of different
    /// architectures cannot be told apart.
    pub fn is_same_release(&self, other: &Self) -> bool {
        let shared =
            |digest: &ImageRef| other.digests.iter().any(|it| it.version() == digest.version());
        let is_comparable = self.architecture == other.architecture || !self.digests.is_empty();
        self.content == other.content || self.digests.iter().any(shared) || !is_comparable
    }
}
