//! Simulates a deploy as an agent takes it (gate, serve, commit), and counts its replicas.

use super::host::{Done, Host, goal};
use crate::{Budget, Desired, Goal, Stage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deploy {
    /// The replicas that serve at first.
    pub old: u32,
    pub new: u32,
    pub budget: Budget,
    pub has_standby: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DryRun {
    pub gating: Phase,
    pub serving: Phase,
    pub committed: Phase,
    /// The old replicas that are left in the end.
    pub standby: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Phase {
    pub created: u32,
    pub removed: u32,
    /// The starts that must be waited for one after another.
    pub waves: u32,
    /// The most replicas, those that are leaving too.
    pub peak: u32,
    /// The fewest replicas that serve.
    pub lowest: u32,
}

pub fn simulate_deploy(deploy: &Deploy) -> DryRun {
    let old = goal("old", deploy.old, deploy.budget);
    let new = goal("new", deploy.new, deploy.budget);
    let mut host = Host::new(1);
    host.add(&old, deploy.old);

    let rollout = |stage| Desired::Rollout { from: Some(old.clone()), to: new.clone(), stage };
    let gating = settle(&mut host, &rollout(Stage::Gating));
    let serving = settle(&mut host, &rollout(Stage::Serving));
    let standby = deploy.has_standby.then(|| old.revision.clone());
    let committed = settle(&mut host, &Desired::Steady(Goal { standby, ..new }));
    DryRun { gating, serving, committed, standby: host.of(&old) }
}

/// Follows the planner until it rests. A removal takes no time beside a start.
fn settle(host: &mut Host, desired: &Desired) -> Phase {
    let mut phase = Phase { created: 0, removed: 0, waves: 0, peak: 0, lowest: u32::MAX };
    loop {
        let done = host.follow(desired);
        phase.created += done.created;
        phase.removed += done.removed;
        phase.peak = phase.peak.max(host.total() + done.removed);
        phase.lowest = phase.lowest.min(host.serving());
        if done == Done::default() {
            if !host.advance() {
                return phase;
            }
            phase.waves += 1;
        }
    }
}
