//! The calls that take a prepared change live, or back.

use super::Generation;
use crate::report::Intent;
use crate::rollout::Annotation;
use crate::runner::Output;
use cutover_plan::Budget;
use cutover_spec::{Revision, TrafficShare};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// Runs a one-off copy of what was prepared, or else of the running revision, after any other has
/// ended. It runs to its end whatever becomes of the lease.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exec {
    pub turn: Generation,
    pub revision: Revision,
    pub step: String,
    pub command: Vec<String>,
    /// Added to the revision's own variables.
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    /// A success is recorded, and stands for every later call with this spec, step and command.
    pub is_once: bool,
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
    pub turn: Generation,
}

/// Makes the service's readiness URL fail until the lease ends, or pass again.
#[derive(Debug, Serialize, Deserialize)]
pub struct FailReadiness {
    pub turn: Generation,
    pub is_withdrawn: bool,
}

/// Starts what was prepared, under the name that all hosts share, and answers once it has passed the
/// gate. It gets no traffic yet, unless it is the running revision.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stage {
    pub turn: Generation,
    pub revision: Revision,
    pub sequence: u64,
    /// This host's part of the fleet's, from now on.
    pub budget: Option<Budget>,
    /// Starts nothing yet, and answers once all other revisions have stopped.
    #[serde(default)]
    pub vacates: bool,
}

/// Gives the gated revision a part of the traffic, until the lease ends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shift {
    pub turn: Generation,
    pub split: TrafficSplit,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TrafficSplit {
    pub share: TrafficShare,
    /// See [`crate::proxy::Trial::fuse`].
    pub fuse: u32,
}

/// What the proxy has counted so far. It fails once a new replica has.
#[derive(Debug, Serialize, Deserialize)]
pub struct Measure {
    pub turn: Generation,
}

/// For those who watch the change. Nothing depends on it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Annotate {
    pub turn: Generation,
    pub intent: Intent,
    pub remark: Annotation,
}

/// In place of `Swap` and `Commit`: the gated revision stays, for requests that carry the token.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hold {
    pub turn: Generation,
    pub token: String,
}

/// Ends a hold without its revision.
#[derive(Debug, Serialize, Deserialize)]
pub struct DiscardHold {
    pub turn: Generation,
    pub intent: Intent,
}

/// Gives the staged revision the traffic, until the lease ends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Swap {
    pub turn: Generation,
    /// As in [`Stage`].
    pub budget: Option<Budget>,
}

/// After `Swap`: gives the budget back, and answers once the old replicas that used it have gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReleaseBudget {
    pub turn: Generation,
}

/// Makes the change last, and waits a short while for the old replicas to go.
#[derive(Debug, Serialize, Deserialize)]
pub struct Commit {
    pub turn: Generation,
    /// Steps will follow: it waits until they have gone, and a change counts as unfinished until `Finish`.
    pub has_sequel: bool,
}

/// All steps after the commit have passed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finish {
    pub turn: Generation,
}

/// Gives the change up, and answers once the committed revision has the traffic again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Abort {
    pub turn: Generation,
    pub reason: String,
    /// For `rollout.recreate`: it only stops the new replicas. The old ones start with the next `Abort`.
    #[serde(default)]
    pub vacates: bool,
}
