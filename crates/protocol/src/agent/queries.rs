//! Defines the read-only calls: status, history, logs, events, metrics and dry runs.

use super::Declared;
use crate::Failure;
use crate::charts::Charts;
use crate::rollout::Rollout;
use crate::status::ServiceStatus;
use cutover_plan::revisions::StoredRevision;
use cutover_spec::{ReplicaSpec, Revision, Selector, ServiceName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub selector: Selector,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct History {
    pub selector: Selector,
}

/// The secrets of all revisions that the host has of a group's services. The CLI masks the output of
/// steps with them, since a step may run on a delegate, where no agent is.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListSecrets {
    pub group: cutover_spec::Group,
}

/// Streams the kept log lines that pass, oldest first, and returns the host's time that they reach up to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Logs {
    pub selector: Selector,
    /// Only the last so many of each replica.
    pub tail: u32,
    #[serde(default, skip_serializing_if = "LogFilter::is_empty")]
    pub filter: LogFilter,
}

impl Logs {
    /// The `tail` that leaves out no line.
    pub const ALL: u32 = u32::MAX;
}

/// Streams every log line after a time on the host's clock, until cancelled.
#[derive(Debug, Serialize, Deserialize)]
pub struct Follow {
    pub selector: Selector,
    pub after: Timestamp,
    #[serde(default, skip_serializing_if = "LogFilter::is_empty")]
    pub filter: LogFilter,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogFilter {
    pub since: Option<Since>,
    /// A regular expression.
    pub grep: Option<String>,
    pub revision: Option<Revision>,
    /// The index of a replica.
    pub replica: Option<u32>,
    /// The lines that probes have caused pass too.
    pub probes: bool,
}

impl LogFilter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Streams the last lines of each service's access log, and returns the time that they reach up to.
/// With `follow_after`, streams every line after that time until cancelled.
#[derive(Debug, Serialize, Deserialize)]
pub struct AccessLog {
    pub selector: Selector,
    pub tail: u32,
    pub follow_after: Option<Timestamp>,
}

/// Streams past events, and returns the host's time that they reach up to. With `follow`, it goes
/// on until cancelled.
#[derive(Debug, Serialize, Deserialize)]
pub struct Events {
    pub selector: Selector,
    pub since: Option<Since>,
    pub tail: u32,
    pub follow: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Since {
    Time(Timestamp),
    Ago(Duration),
}

impl Since {
    pub fn time(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Time(time) => time,
            Self::Ago(age) => now.checked_sub(age).unwrap_or(Timestamp::MIN),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stats {
    pub selector: Selector,
}

/// What the agent has recorded since the answer that gave `after`.
#[derive(Debug, Serialize, Deserialize)]
pub struct PollUpdates {
    pub selector: Selector,
    pub after: UpdateCursor,
}

/// A position in the agent's updates. The default is before the first.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct UpdateCursor {
    /// The host's clock.
    pub time: Timestamp,
    /// The time of the last points in its charts.
    pub charted: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Updates {
    pub until: UpdateCursor,
    pub charts: Vec<(ServiceName, Charts)>,
    /// Each rollout that has changed, in full.
    pub rollouts: Vec<(ServiceName, Rollout)>,
}

/// Answers with the keys in which the running revision differs from a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Compare {
    pub service: ServiceName,
    #[serde(serialize_with = "super::with_released_kind")]
    pub template: ReplicaSpec,
    /// The secrets that the file names, but whose values could not be read.
    pub unfetched: Vec<String>,
}

/// What `Prepare` would find, with nothing pulled, pinned or leased.
#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    pub service: ServiceName,
    pub declared: Declared,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Previewed {
    /// It is a task, whose last run was of this very spec and succeeded.
    #[serde(default)]
    pub has_run_task: bool,
    pub status: ServiceStatus,
    pub held: Vec<StoredRevision>,
    pub has_image: bool,
    /// The running revision's, with the values of its secrets blanked.
    pub running: Option<ReplicaSpec>,
    pub differences: Vec<String>,
    /// How long its last few starts took.
    pub startups: Vec<Duration>,
    pub obstacle: Option<Failure>,
    /// The agent's version. Empty from an agent that does not report it.
    #[serde(default)]
    pub version: String,
}
