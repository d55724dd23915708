//! The loop: observe, judge, plan, route, act.

use std::sync::Arc;
use std::time::Duration;

use cutover_plan::{Action, Condition, Gate, Moment, Traffic};
use cutover_runtime::{Exit, Instance, Life, LogSpan};
use cutover_spec::ReplicaName;
use cutover_wire::proxy::{Request, Route};
use cutover_wire::report::Outcome;
use cutover_wire::{Code, Failure};
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Service;
use super::attempt::{Attempt, Phase};
use super::picture::Picture;
use super::tracked::Tracked;

/// After the runtime or the proxy has failed to answer.
const RETRY: Duration = Duration::from_millis(500);
const INSPECT_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_LINES: u32 = 20;

impl Service {
    /// Takes over the replicas and the route that an earlier agent left. A target stays, as ready,
    /// only if its replica still runs at that very address.
    pub async fn adopt(
        self: &Arc<Self>,
        instances: impl Iterator<Item = &Instance>,
        route: Option<&Route>,
    ) {
        let mut mended = route.cloned().map(|route| Route { targets: Vec::new(), ..route });
        for instance in instances {
            let target = route.iter().flat_map(|route| &route.targets).find(|target| {
                matches!(instance.life, Life::Running { address: Some(address), .. }
                    if target.name == instance.name && address.socket(target.address.port()) == target.address)
            });
            mended.iter_mut().for_each(|route| route.targets.extend(target.cloned()));
            let mut picture = self.look();
            self.observe(&mut picture, &instance.name, Some(instance.clone()), target.is_some());
            if let Some(tracked) = picture.replicas.get_mut(&instance.name) {
                tracked.planned.traffic =
                    if target.is_some() { Traffic::Serving } else { Traffic::Left };
            }
        }
        if let Some(mended) =
            mended.filter(|mended| Some(mended.targets.len()) != route.map(|it| it.targets.len()))
        {
            self.around.proxies.send(&Request::Set(mended)).await.ok();
        }
    }

    pub fn start(self: &Arc<Self>) {
        let service = self.clone();
        tokio::spawn(async move {
            loop {
                let wake_at = service.pass().await;
                service.passes.send_replace(());
                let rest = wake_at.map_or(Duration::MAX, |at| at.saturating_sub(service.now()));
                timeout(rest, service.changed.notified()).await.ok();
            }
        });
    }

    /// One pass. It gives the time of the next one, should nothing happen before.
    async fn pass(self: &Arc<Self>) -> Option<Moment> {
        self.inspect_suspects().await;
        loop {
            let gate_wake = self.judge().await;
            let (plan, route) = {
                let mut picture = self.look();
                let Some(desired) = picture.desired() else {
                    picture.is_planned = true;
                    return None;
                };
                let plan =
                    cutover_plan::plan(&self.name, &desired, &picture.observed(), self.now());
                let route = picture.route(&self.name, &plan.route);
                (plan, route)
            };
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
        let is_fresh = is_routed
            || picture.desired().is_some_and(|desired| {
                cutover_plan::plan(&self.name, &desired, &picture.observed(), self.now()).actions
                    == plan.actions
            });
        if is_routed {
            mark_route(&mut picture, &plan.route);
        }
        let is_safe =
            |action: &Action| is_fresh && (is_routed || !matches!(action, Action::Drain(_)));
        self.carry_out(&mut picture, plan.actions.into_iter().filter(is_safe).collect());
        picture.waits = plan.waits;
        picture.is_planned = true;
        if picture.is_untidy && picture.attempt.is_none() && picture.leaving().is_empty() {
            picture.is_untidy = false;
            self.tidy_soon();
        }
        let retry = (!is_routed || picture.runtime_failure.is_some()).then(|| self.now() + RETRY);
        plan.wake_at.into_iter().chain(retry).min()
    }

    /// Says whether the proxy took it.
    async fn send_route(&self, route: Option<Route>, chosen: &[ReplicaName]) -> bool {
        let was_unrouted = {
            let mut picture = self.look();
            // Whatever the answer, these may get requests from now on.
            for tracked in
                picture.replicas.values_mut().filter(|it| chosen.contains(&it.planned.name))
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
            picture.sent_route = Some(route);
            mark_route(&mut picture, chosen);
        }
        picture.route_failure.is_none()
    }

    /// Only this loop starts work on a replica, so none starts or ends on one that is being asked about.
    async fn inspect_suspects(self: &Arc<Self>) {
        let names: Vec<_> = {
            let mut picture = self.look();
            let suspects = std::mem::take(&mut picture.suspects);
            suspects
                .into_iter()
                .filter(|name| picture.replicas.get(name).is_none_or(|it| !it.is_busy))
                .collect()
        };
        let ask = |name| async move {
            let silent = || Err(Failure::new(Code::Engine, "the engine does not answer"));
            timeout(INSPECT_TIMEOUT, self.around.runtime.inspect(name))
                .await
                .unwrap_or_else(|_| silent())
        };
        let answers = join_all(names.iter().map(ask)).await;
        let mut picture = self.look();
        picture.runtime_failure = None;
        for (name, answer) in names.into_iter().zip(answers) {
            match answer {
                Ok(instance) => self.observe(
                    &mut picture,
                    &name,
                    instance.filter(|it| it.service == self.name),
                    false,
                ),
                Err(failure) => {
                    picture.runtime_failure = Some(failure);
                    picture.suspects.insert(name);
                }
            }
        }
    }

    fn observe(
        self: &Arc<Self>,
        picture: &mut Picture,
        name: &ReplicaName,
        instance: Option<Instance>,
        is_ready: bool,
    ) {
        let now = self.now();
        let Some(Instance { revision, index, life, .. }) = instance else {
            match picture.replicas.get_mut(name) {
                // It stays in the picture, to carry its failure and its back-off.
                Some(tracked) if tracked.start_failure.is_some() => {
                    tracked.ended(Exit::default(), now)
                }
                _ => drop(picture.replicas.remove(name)),
            }
            return;
        };
        let template =
            picture.release_of(revision.as_ref()).map(|release| release.template.clone());
        let tracked = picture
            .replicas
            .entry(name.clone())
            .or_insert_with(|| Tracked::new(name.clone(), revision, index));
        match life {
            Life::Exited(exit) => tracked.ended(exit, now),
            Life::Running { started, address } if !tracked.is_in_run(started, address) => {
                tracked.began(started, address, now);
                tracked.probing = template
                    .as_ref()
                    .and_then(|template| self.probe(name, address, template, is_ready));
                if is_ready || (template.is_some() && tracked.probing.is_none()) {
                    tracked.planned.condition = Condition::Ready { since: now };
                    picture.futile = None;
                }
            }
            Life::Running { .. } => {}
        }
    }

    /// Holds a staged release against the gate, up to its commit. One that fails is given up here,
    /// with its last lines read before its replicas go.
    async fn judge(&self) -> Option<Moment> {
        let (replica, why) = {
            let picture = &mut *self.look();
            let observed = picture.observed();
            let attempt = picture.attempt.as_mut()?;
            let (goal, needs_gate) = (attempt.release.goal(), attempt.needs_gate(&picture.ledger));
            let Phase::Staged { began, gate, .. } = &mut attempt.phase else { return None };
            *gate = match needs_gate {
                true => cutover_plan::gate(&goal, *began, &observed, self.now()),
                false => Gate::Passed { ready: goal.count },
            };
            match gate.clone() {
                Gate::Pending { wake_at, .. } => return wake_at,
                Gate::Passed { .. } => return None,
                Gate::Failed { replica, why } => (replica, why),
            }
        };
        let lines = self.logs(&replica, LogSpan::Last(LAST_LINES)).map(|line| line.text).collect();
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
