//! Defines the calls that stage, swap, commit or abort a prepared change.

use super::Generation;
use crate::hooks::Output;
use crate::rollout::Annotation;
use crate::status::Intent;
use cutover_plan::Budget;
use cutover_plan::analysis::shadow::Focus;
use cutover_spec::{Revision, TrafficShare};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// Runs a one-off copy of what was prepared, or else of the running revision, after any other has
/// ended. It runs to its end whatever becomes of the lease.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exec {
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub revision: Revision,
    pub step: String,
    /// It is empty for a task, which runs its own.
    pub command: Vec<String>,
    /// Added to the revision's own variables.
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    /// A success is recorded, and later calls with this spec, step and command do not run again.
    pub is_once: bool,
    /// False keeps its output out of the logs. An earlier agent ignores that, and would refuse true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_logged: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Executed {
    pub output: Output,
    /// When it ran, if that was for an earlier call.
    pub earlier: Option<Timestamp>,
}

/// Waits for the step that an earlier command left running, and fails if that does.
#[derive(Debug, Serialize, Deserialize)]
pub struct AwaitExec {
    #[serde(rename = "turn")]
    pub generation: Generation,
}

/// Makes the service's readiness URL fail until the lease ends, or pass again.
#[derive(Debug, Serialize, Deserialize)]
pub struct FailReadiness {
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub is_withdrawn: bool,
}

/// Starts what was prepared, under the name that all hosts share, and answers once it has passed the
/// gate. It gets no traffic yet, unless it is the running revision.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stage {
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub revision: Revision,
    pub sequence: u64,
    /// This host's share of the fleet's rollout budget, from now on.
    pub budget: Option<Budget>,
    /// Starts nothing yet, and answers once all other revisions have stopped.
    #[serde(default)]
    pub vacates: bool,
}

/// Runs one round of the gated revision's shadow step. Fails once a new replica has failed.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunShadow {
    pub generation: Generation,
    /// The same for all rounds of one step.
    pub began: Timestamp,
    pub focus: Focus,
    /// Ends the step instead.
    pub is_over: bool,
}

/// Returns the lines in which a new replica tells why its requests failed, with its secrets masked.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadFailureLog {
    pub generation: Generation,
    /// The paths that failed.
    pub paths: Vec<String>,
    /// How far back to look.
    pub within: Duration,
}

/// Gives the gated revision a part of the traffic, until the lease ends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shift {
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub split: TrafficSplit,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TrafficSplit {
    pub share: TrafficShare,
    /// The circuit breaker's threshold. See [`crate::proxy::Canary`].
    #[serde(rename = "fuse")]
    pub breaker_threshold: u32,
}

/// Returns the proxy's request counts so far. Fails once a new replica has failed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Measure {
    #[serde(rename = "turn")]
    pub generation: Generation,
}

/// Adds a note for the dashboard. The rollout does not depend on it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Annotate {
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub intent: Intent,
    #[serde(rename = "remark")]
    pub annotation: Annotation,
}

/// In place of `Swap` and `Commit`: the gated revision stays, for requests that carry the token.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hold {
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub token: String,
}

/// Ends a hold, and discards its revision.
#[derive(Debug, Serialize, Deserialize)]
pub struct DiscardHold {
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub intent: Intent,
}

/// Gives the staged revision the traffic, until the lease ends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Swap {
    #[serde(rename = "turn")]
    pub generation: Generation,
    /// As in [`Stage`].
    pub budget: Option<Budget>,
}

/// After `Swap`: gives the budget back, and answers once the old replicas that used it have gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReleaseBudget {
    #[serde(rename = "turn")]
    pub generation: Generation,
}

/// Stores the change, and waits a short while for the old replicas to stop.
#[derive(Debug, Serialize, Deserialize)]
pub struct Commit {
    #[serde(rename = "turn")]
    pub generation: Generation,
    /// Hooks follow the commit. The call waits until the old replicas have stopped, and the change
    /// counts as unfinished until `Finish`.
    #[serde(rename = "has_sequel")]
    pub has_later_hooks: bool,
}

/// All steps after the commit have passed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finish {
    #[serde(rename = "turn")]
    pub generation: Generation,
}

/// Abandons the change, and returns once the committed revision has the traffic again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Abort {
    #[serde(rename = "turn")]
    pub generation: Generation,
    pub reason: String,
    /// For `rollout.recreate`: it only stops the new replicas. The old ones start with the next `Abort`.
    #[serde(default)]
    pub vacates: bool,
}
