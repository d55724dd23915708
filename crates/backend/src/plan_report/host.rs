//! Works out what a deploy would do on one host, by running the host planner on a model.

use std::time::Duration;

use cutover_plan::simulate::{Deploy, DryRun, Phase, simulate_deploy};
use cutover_plan::{Budget, Goal};
use cutover_protocol::Failure;
use cutover_protocol::agent::Previewed;
use cutover_protocol::status::Health;
use cutover_spec::{Host, Pull, Revision, RolloutPolicy, Service, TrafficShare};
use serde::Serialize;

use super::difference::{Difference, differences};
use super::step::PlannedStep;

#[derive(Debug, Serialize)]
pub struct HostPlan {
    pub host: Host,
    pub current: Option<Revision>,
    pub differences: Vec<Difference>,
    pub steps: Vec<PlannedStep>,
    pub replicas: u32,
    pub peak: u32,
    /// The fewest replicas that serve at any time.
    pub lowest: u32,
    pub locked_by: Option<String>,
    /// What would make the deploy fail before it starts.
    pub obstacle: Option<Failure>,
    #[serde(skip)]
    pub(super) replicas_before: u32,
    #[serde(skip)]
    pub(super) is_unfinished: bool,
    #[serde(skip)]
    pub(super) has_run_task: bool,
    /// The starts that must be waited for one after another.
    #[serde(skip)]
    pub(super) waves: u32,
    /// For how long all old replicas stay. None where none is replaced.
    #[serde(skip)]
    pub(super) instant_rollback: Option<Duration>,
}

/// What one host is to run.
pub struct HostTarget<'a> {
    pub service: &'a Service,
    pub revision: &'a Revision,
    pub count: u32,
    /// Its part of a spread service's.
    pub budget: Option<Budget>,
    pub holds: bool,
}

impl HostTarget<'_> {
    pub fn on(&self, host: &Host, seen: Option<&Previewed>) -> HostPlan {
        let status = seen.map(|seen| &seen.status);
        let old = status
            .filter(|status| status.health != Health::Stopped)
            .map_or(0, |status| status.desired);
        let template = &self.service.template;
        let mut plan = HostPlan {
            host: host.clone(),
            current: status.and_then(|status| status.revision.clone()),
            differences: seen.map_or_else(Vec::new, |seen| differences(seen, template, self.count)),
            steps: self.preparation(seen),
            replicas: self.count,
            peak: old,
            lowest: status.map_or(0, |status| status.live),
            locked_by: status.and_then(|status| status.locked_by.clone()),
            obstacle: seen.and_then(|seen| seen.obstacle.clone()),
            replicas_before: old,
            is_unfinished: status.is_some_and(|status| status.is_unfinished),
            has_run_task: seen.is_some_and(|seen| seen.has_run_task),
            waves: 0,
            instant_rollback: None,
        };
        if plan.current.as_ref() == Some(self.revision) {
            plan.scale(old);
        } else {
            let hold = status.and_then(|status| status.hold.as_ref());
            let is_held = hold.is_some_and(|hold| hold.revision == *self.revision);
            self.replace(&mut plan, old, is_held);
        }
        plan
    }

    fn preparation(&self, seen: Option<&Previewed>) -> Vec<PlannedStep> {
        let lacks_it = seen.is_none_or(|seen| !seen.has_image);
        let pulls = match self.service.pull {
            Pull::Always => true,
            Pull::Missing => lacks_it,
            Pull::Never => false,
        };
        let mut steps = Vec::new();
        if seen.is_none() {
            steps.push(PlannedStep::Install);
        }
        if self.service.origin.is_shipped() {
            steps.extend(lacks_it.then_some(PlannedStep::Ship));
        } else if pulls && self.service.template.app.image.is_some() {
            steps.push(PlannedStep::Pull);
        }
        let hold = seen.and_then(|seen| seen.status.hold.as_ref());
        if let Some(hold) = hold.filter(|hold| hold.revision != *self.revision) {
            steps.push(PlannedStep::EndHold { revision: hold.revision.clone() });
        }
        steps
    }

    /// A revision that `is_held` has its first replicas already.
    fn replace(&self, plan: &mut HostPlan, old: u32, is_held: bool) {
        let Service { template, policy, .. } = self.service;
        let count = self.count;
        let own = Goal::new(self.revision.clone(), template, policy, count, count).budget;
        let budget = self.budget.unwrap_or(own);
        let has_standby = !policy.standby.is_zero();
        let DryRun { gating, serving, committed, standby } =
            simulate_deploy(&Deploy { old, new: count, budget, has_standby });

        if is_held {
            plan.include(Phase { waves: 0, ..gating });
        } else {
            plan.include(gating);
            plan.stop_old(gating.removed);
            if gating.created > 0 {
                plan.steps
                    .extend([PlannedStep::Start { count: gating.created }, PlannedStep::Gate]);
            }
        }
        if self.holds {
            plan.steps.push(PlannedStep::Hold);
            return;
        }
        plan.include(serving);
        if count > 0 {
            plan.steps.extend(self.going_live(budget, serving.created, old));
        }
        plan.steps.push(PlannedStep::Commit);
        plan.stop_old(committed.removed);
        if standby > 0 {
            let seconds = policy.standby.as_secs_f64();
            plan.steps.push(PlannedStep::Standby { count: standby, seconds });
        }
        let window = if standby == old { policy.standby } else { Duration::ZERO };
        plan.instant_rollback = (old > 0).then_some(window);
    }

    /// From the gate to the commit, with `rest` replicas still to start.
    fn going_live(&self, budget: Budget, rest: u32, old: u32) -> Vec<PlannedStep> {
        let policy = &self.service.policy;
        let is_proxied = self.service.template.proxy.is_some();
        let seconds = policy.verify.map_or(0.0, |verify| verify.duration.as_secs_f64());
        let shares = shares(policy, budget, self.count, is_proxied && old > 0);

        let mut steps = Vec::new();
        if let Some(shadow) = &policy.shadow {
            steps.push(PlannedStep::Shadow { seconds: shadow.duration.as_secs_f64() });
        }
        for share in &shares {
            steps.push(PlannedStep::Traffic { percent: f64::from(share.0) / 100.0, seconds });
        }
        if is_proxied {
            steps.push(PlannedStep::Swap);
        }
        if rest > 0 {
            let Budget { surge: max_surge, unavailable: max_unavailable } = budget;
            steps.push(PlannedStep::Roll { count: rest, max_surge, max_unavailable });
        }
        if policy.verify.is_some() && shares.is_empty() {
            steps.push(PlannedStep::Verify { seconds });
        }
        steps
    }
}

impl HostPlan {
    pub(super) fn run_task(&mut self) {
        let commit = self.steps.iter().position(|step| *step == PlannedStep::Commit);
        self.steps.insert(commit.unwrap_or(self.steps.len()), PlannedStep::RunTask);
    }

    fn scale(&mut self, from: u32) {
        let to = self.replicas;
        if from != to {
            self.steps.push(PlannedStep::Scale { from, to });
        }
        self.peak = from.max(to);
        self.lowest = self.lowest.min(to);
        self.waves = u32::from(to > from);
    }

    fn include(&mut self, phase: Phase) {
        self.peak = self.peak.max(phase.peak);
        self.lowest = self.lowest.min(phase.lowest);
        self.waves += phase.waves;
    }

    fn stop_old(&mut self, count: u32) {
        if count > 0 {
            self.steps.push(PlannedStep::StopOld { count });
        }
    }
}

/// The shares at which a revision is judged before its swap. With none, it is judged from its swap on,
/// since the old one does not stay whole beside it.
pub fn shares(
    policy: &RolloutPolicy,
    budget: Budget,
    count: u32,
    has_old: bool,
) -> Vec<TrafficShare> {
    match &policy.traffic[..] {
        _ if !has_old || policy.verify.is_none() => Vec::new(),
        [] => Vec::from_iter(budget.keeps_all(count).then_some(TrafficShare::ALL)),
        steps => steps.to_vec(),
    }
}
