//! What should run of one service on one host.

use std::time::Duration;

use cutover_spec::{Duty, Revision, ServiceName, Template};

#[derive(Debug, Clone, PartialEq)]
pub enum Desired {
    Absent,
    /// A committed revision. Replicas of any other go as soon as they are not needed.
    Steady(Goal),
    /// A provisional change. `from` stays as whole as the budget allows, so that going back is quick.
    Rollout {
        from: Option<Goal>,
        to: Goal,
        stage: Stage,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The new revision starts, and gets no traffic.
    Gating,
    /// The new revision gets traffic.
    Serving,
}

/// So many replicas of one revision.
#[derive(Debug, Clone, PartialEq)]
pub struct Goal {
    pub revision: Revision,
    pub count: u32,
    /// The count that the file declared, which decides the form of the names.
    pub declared: u32,
    pub budget: Budget,
    /// How long a replica has to become ready.
    pub start_timeout: Duration,
    /// How long a replica must stay ready before another is given up for it.
    pub proving_time: Duration,
    /// How long a replica may fail its check before it is replaced. An accessory never is.
    pub restart_after: Option<Duration>,
    /// Its replicas stay, drained and not running.
    pub is_stopped: bool,
}

impl Goal {
    pub fn new(
        service: &ServiceName,
        revision: Revision,
        template: &Template,
        count: u32,
        declared: u32,
    ) -> Self {
        let runs_once = service.is_accessory()
            || template.duty == Duty::Singleton
            || template.fixed_port().is_some();
        let budget = if runs_once { Budget::stop_first(count) } else { Budget::start_first(count) };
        Self {
            revision,
            count,
            declared,
            budget,
            start_timeout: template.health.timeout,
            proving_time: template.proving_time(),
            restart_after: (!service.is_accessory()).then_some(template.health.restart_after),
            is_stopped: false,
        }
    }
}

/// How far a rollout may stray from the count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    pub surge: u32,
    pub unavailable: u32,
}

impl Budget {
    /// Start all, swap once.
    pub fn start_first(count: u32) -> Self {
        Self { surge: count, unavailable: 0 }
    }

    pub fn stop_first(count: u32) -> Self {
        Self { surge: 0, unavailable: count }
    }
}
