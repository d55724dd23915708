//! Simulates keeping one revision at its count, from a cold start and through a list of events.

use std::fmt;

use serde::Serialize;

use super::host::{Done, Host, goal};
use crate::{Budget, Desired};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    /// It happens after that round's replicas have advanced, and before the planner sees them.
    pub round: u32,
    pub change: Change,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// So many replicas are gone, the oldest first.
    Crash(u32),
    Desired(u32),
    /// So many ready replicas are added by hand.
    Add(u32),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crash(count) => write!(f, "crash={count}"),
            Self::Desired(count) => write!(f, "desired={count}"),
            Self::Add(count) => write!(f, "add={count}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Reconciliation {
    pub rounds: u32,
    pub below_desired_rounds: u32,
    pub created: u32,
    pub removed: u32,
    pub trace: Vec<Step>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Step {
    pub round: u32,
    pub events: Vec<Change>,
    pub desired: u32,
    pub ready: u32,
    pub pending: u32,
    pub created: u32,
    pub removed: u32,
}

/// The events of one round happen in the order given.
pub fn reconcile(
    replicas: u32,
    ready_rounds: u32,
    events: &[Event],
    rounds: u32,
) -> Reconciliation {
    // With one revision and no sick replica, the budget decides nothing.
    let mut goal = goal("only", replicas, Budget::start_first(replicas));
    let mut host = Host::new(ready_rounds);
    let step = |round| {
        host.advance();
        let events: Vec<_> = events.iter().filter(|e| e.round == round).map(|e| e.change).collect();
        for change in &events {
            match *change {
                Change::Crash(count) => host.crash(count),
                Change::Desired(count) => goal.count = count,
                Change::Add(count) => host.add(&goal, count),
            }
        }
        let Done { created, removed } = host.follow(&Desired::Steady(goal.clone()));
        let (desired, ready, pending) = (goal.count, host.serving(), host.pending());
        Step { round, events, desired, ready, pending, created, removed }
    };
    let trace: Vec<_> = (1..=rounds).map(step).collect();
    Reconciliation {
        rounds,
        below_desired_rounds: trace.iter().filter(|step| step.ready < step.desired).count() as u32,
        created: trace.iter().map(|step| step.created).sum(),
        removed: trace.iter().map(|step| step.removed).sum(),
        trace,
    }
}
