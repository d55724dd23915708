//! The health gate: decides whether the new replicas of a rollout may be given traffic.

use cutover_spec::ReplicaName;

use super::desired::{Goal, Stage};
use super::observed::{Condition, Moment, Observed};

#[derive(Debug, Clone, PartialEq)]
pub enum Gate {
    Pending { ready: u32, wake_at: Option<Moment> },
    Passed { ready: u32 },
    Failed { replica: ReplicaName, why: GateFailure },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GateFailure {
    Exited,
    /// It passed its check, and then failed it.
    Relapsed,
    TimedOut,
}

/// Judges the replicas of `goal` by what they have done since the rollout `began`. While it is gated,
/// as many must pass as the budget has room for; after that, all.
pub fn gate(goal: &Goal, stage: Stage, began: Moment, observed: &Observed, now: Moment) -> Gate {
    let (mut ready, mut proven, mut wakes) = (0, 0, Vec::new());
    for replica in observed.replicas.iter().filter(|replica| replica.belongs_to(&goal.revision)) {
        let failed = |why| Gate::Failed { replica: replica.name.clone(), why };
        match replica.condition {
            _ if replica.is_complete() => (ready, proven) = (ready + 1, proven + 1),
            Condition::Exited { at } if at >= began || replica.ending.is_final => {
                return failed(GateFailure::Exited);
            }
            Condition::Unready { since } if since >= began => return failed(GateFailure::Relapsed),
            Condition::Starting { since } | Condition::Unready { since } => {
                wakes.push((since.max(began) + goal.start_timeout, Some(replica)));
            }
            Condition::Ready { since } if since + goal.min_ready_time <= now => {
                (ready, proven) = (ready + 1, proven + 1);
            }
            Condition::Ready { since } => {
                ready += 1;
                wakes.push((since + goal.min_ready_time, None));
            }
            Condition::Creating | Condition::Halting | Condition::Exited { .. } => {}
        }
    }
    let needed = match stage {
        Stage::Gating => goal.count.min(goal.budget.surge + goal.budget.unavailable),
        Stage::Serving => goal.count,
    };
    if proven >= needed {
        return Gate::Passed { ready: proven.min(goal.count) };
    }
    match wakes.into_iter().min_by_key(|(at, _)| *at) {
        Some((deadline, Some(late))) if deadline <= now => {
            Gate::Failed { replica: late.name.clone(), why: GateFailure::TimedOut }
        }
        next => Gate::Pending { ready, wake_at: next.map(|(at, _)| at) },
    }
}
