//! The loop: observe, judge, plan, route, act.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cutover_plan::{Action, Gate, Moment, Traffic};
use cutover_protocol::gateway::GatewayEntry;
use cutover_protocol::proxy::{Request, Route};
use cutover_protocol::report::Outcome;
use cutover_runtime::LogSpan;
use cutover_spec::{ReplicaName, ServiceName};
use futures_util::StreamExt;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::timeout;

use super::Service;
use super::attempt::{Attempt, Phase};
use super::observe::INSPECT_TIMEOUT;
use super::picture::{Custody, Picture};

/// After the runtime or the proxy has failed to answer.
const RETRY: Duration = Duration::from_millis(500);
const LAST_LINES: u32 = 20;

impl Service {
    /// Starts the loop, once the services that this one needs are ready or have had their time.
    pub fn start(self: &Arc<Self>, needs: Vec<Arc<Service>>) {
        let service = self.clone();
        if self.around.peers.failover().is_some() {
            let mut picture = self.look();
            let is_pooled =
                picture.ledger.current().and(picture.ledger.settings.pool.as_ref()).is_some();
            picture.is_behind = is_pooled && picture.is_at_rest();
        }
        tokio::spawn(self.clone().keep_schedule());
        self.resume_step();
        tokio::spawn(async move {
            join_all(needs.iter().map(|need| need.comes_up())).await;
            loop {
                let wake_at = service.pass().await;
                service.passes.send_replace(());
                let rest = wake_at.map_or(Duration::MAX, |at| at.saturating_sub(service.now()));
                timeout(rest, service.changed.notified()).await.ok();
            }
        });
    }

    /// After a power cut nothing runs, and then the group's order holds again.
    pub fn waits_for(&self) -> BTreeSet<ServiceName> {
        let picture = self.look();
        if picture.is_at_rest() {
            picture.ledger.settings.membership.needs.clone()
        } else {
            BTreeSet::new()
        }
    }

    async fn comes_up(&self) {
        let goal = self.look().current_goal();
        if let Some(goal) = goal.filter(|goal| goal.count > 0 && !goal.is_stopped) {
            self.until(goal.start_timeout, |picture| picture.serving().next().map(drop)).await;
        }
    }

    /// One pass. It gives the time of the next one, should nothing happen before.
    async fn pass(self: &Arc<Self>) -> Option<Moment> {
        self.inspect_suspects().await;
        loop {
            self.send_listing().await;
            let gate_wake = self.judge().await;
            let (plan, route) = self.look().plan(self.now());
            let route = route.map(|route| self.around.certificates.add_certificates(route));
            let is_routed = self.look().sent_route.as_ref() == Some(&route);
            if !is_routed && self.send_route(route, &plan.route).await {
                // Time has passed, so the actions come from a fresh plan.
                continue;
            }
            return self.act(plan, is_routed).into_iter().chain(gate_wake).min();
        }
    }

    fn act(self: &Arc<Self>, plan: cutover_plan::Plan, is_routed: bool) -> Option<Moment> {
        let mut picture = self.look();
        // What changed while the proxy was failing is for the next pass.
        let is_fresh = is_routed || picture.plan(self.now()).0.actions == plan.actions;
        if is_routed {
            mark_route(&mut picture, &plan.route);
        }
        // Without the gateway a replica could resolve no name.
        let is_listed = (picture.custody != Custody::Ours && picture.listing_failure.is_none())
            || picture.sent_listing == Some(picture.listing());
        let is_safe = |action: &Action| match action {
            Action::Drain(_) => is_routed,
            Action::Create { .. } | Action::Restart(_) => is_fresh && is_listed,
            Action::Halt(_) | Action::Remove(_) => is_fresh,
        };
        self.narrate(&picture);
        self.carry_out(&mut picture, plan.actions.into_iter().filter(is_safe).collect());
        self.settle_if_due(&mut picture);
        picture.waits = plan.waits;
        picture.is_planned = true;
        self.narrate(&picture);
        self.post_crash_loop(&picture);
        if picture.is_untidy && picture.attempt.is_none() && picture.leaving().is_empty() {
            picture.is_untidy = false;
            self.tidy_soon();
        }
        let retry = (!is_routed || !is_listed || picture.runtime_failure.is_some())
            .then(|| self.now() + RETRY);
        let current = picture.ledger.current().map(|release| &release.revision);
        if picture.replicas.values().all(|it| it.planned.revision.as_ref() == current) {
            picture.return_settings = None;
        }
        let standby_left = picture
            .standby()
            .and_then(|it| Duration::try_from(it.until.duration_since(Timestamp::now())).ok());
        plan.wake_at
            .into_iter()
            .chain(retry)
            .chain(standby_left.map(|left| self.now() + left))
            .min()
    }

    async fn send_listing(&self) {
        let listing = {
            let picture = self.look();
            let has_one = |it: &Option<GatewayEntry>| {
                it.is_some() || matches!(picture.sent_listing, Some(Some(_)))
            };
            Some(picture.listing()).filter(|it| {
                (picture.custody == Custody::Ours || has_one(it))
                    && picture.sent_listing.as_ref() != Some(it)
            })
        };
        if let Some(listing) = listing {
            let failure = self.around.gateways.list(&self.name, listing.clone()).await.err();
            let mut picture = self.look();
            picture.sent_listing = failure.is_none().then_some(listing);
            picture.listing_failure = failure;
        }
    }

    /// Says whether the proxy took it.
    async fn send_route(&self, route: Option<Route>, chosen: &[ReplicaName]) -> bool {
        let was_unrouted = {
            let mut picture = self.look();
            // Whatever the answer, these may get requests from now on. Those of a trial stay marked so:
            // they must be drained, and are no capacity.
            let on_trial =
                route.iter().flat_map(|route| &route.trial).flat_map(|trial| &trial.targets);
            let exposed: BTreeSet<_> = on_trial.map(|target| &target.name).chain(chosen).collect();
            for tracked in
                picture.replicas.values_mut().filter(|it| exposed.contains(&it.planned.name))
            {
                if tracked.planned.traffic != Traffic::Serving {
                    (tracked.planned.traffic, tracked.draining) = (Traffic::Left, None);
                }
            }
            picture.sent_route.take();
            picture.ledger.releases.iter().all(|release| release.template.proxy.is_none())
        };
        let request =
            route.clone().map_or_else(|| Request::Remove(self.name.clone()), Request::Set);
        let sent = self.around.proxies.send(&request).await;
        let mut picture = self.look();
        // A worker needs no proxy.
        picture.route_failure = sent.err().filter(|_| route.is_some() || !was_unrouted);
        if picture.route_failure.is_none() {
            self.around.certificates.follow(&self.name, route.as_ref());
            picture.sent_route = Some(route);
            mark_route(&mut picture, chosen);
        }
        picture.route_failure.is_none()
    }

    /// Holds a staged release against the gate, up to its commit. One that fails is given up here,
    /// with its last lines read before its replicas go.
    async fn judge(&self) -> Option<Moment> {
        let (replica, why) = {
            let picture = &mut *self.look();
            let observed = picture.observed();
            let attempt = picture.attempt.as_ref()?;
            let (mut goal, needs_gate) =
                (picture.goal(&attempt.release), attempt.needs_gate(&picture.ledger));
            // Replicas that come from another host must be ready before that one gives them up.
            if attempt.budget.is_some() {
                let had = picture.ledger.current().map_or(0, |current| current.replicas);
                goal.budget.surge += goal.count.saturating_sub(had);
            }
            let attempt = picture.attempt.as_mut()?;
            let Phase::Staged { began, stage, gate } = &mut attempt.phase else { return None };
            *gate = match needs_gate {
                true => cutover_plan::gate(&goal, *stage, *began, &observed, self.now()),
                false => Gate::Passed { ready: goal.count },
            };
            match gate.clone() {
                Gate::Pending { wake_at, .. } => return wake_at,
                Gate::Passed { .. } => return None,
                Gate::Failed { replica, why } => (replica, why),
            }
        };
        let culprit = self.look().culprit(&replica).unwrap_or_else(|| replica.clone());
        let lines = self.logs(&culprit, LogSpan::Last(LAST_LINES)).map(|line| line.text).collect();
        let log = timeout(INSPECT_TIMEOUT, lines).await.unwrap_or_default();
        let mut picture = self.look();
        let is_same = |attempt: &&Attempt| {
            matches!(attempt.phase, Phase::Staged { gate: Gate::Failed { .. }, .. })
        };
        let failure = picture.attempt.as_ref().filter(is_same)?.refusal(
            picture.replicas.get(&replica)?,
            why,
            log,
        );
        picture.give_up(Outcome::Failed, failure);
        None
    }
}

fn mark_route(picture: &mut Picture, chosen: &[ReplicaName]) {
    for (name, tracked) in &mut picture.replicas {
        if chosen.binary_search(name).is_ok() {
            (tracked.planned.traffic, tracked.draining) = (Traffic::Serving, None);
        } else if tracked.planned.traffic == Traffic::Serving {
            tracked.planned.traffic = Traffic::Left;
        }
    }
}
