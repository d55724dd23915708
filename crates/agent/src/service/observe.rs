//! Bringing the picture in line with what the runtime says.

use std::sync::Arc;
use std::time::Duration;

use cutover_plan::{Condition, Traffic};
use cutover_protocol::proxy::{Request, Route};
use cutover_protocol::{Code, Failure};
use cutover_runtime::{Exit, Instance, InstanceState, LaunchKind};
use cutover_spec::ReplicaName;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::timeout;

use super::Service;
use super::picture::Picture;
use super::schedule::Job;
use super::tracked::Tracked;
use crate::telemetry::events::EventKind::{Exited, Lost};

pub const INSPECT_TIMEOUT: Duration = Duration::from_secs(5);

impl Service {
    /// Takes over the replicas and the route that an earlier agent left. A target stays, as ready,
    /// only if its replica still runs at that very address.
    pub async fn adopt(
        self: &Arc<Self>,
        instances: impl Iterator<Item = &Instance>,
        route: Option<&Route>,
    ) {
        self.look().inherited_route = route.cloned();
        self.around.certificates.note_route(&self.name, route);
        let mut mended =
            route.cloned().map(|route| Route { targets: Vec::new(), trial: None, ..route });
        let mut addresses = Vec::new();
        for instance in instances {
            let target = route.iter().flat_map(|route| &route.targets).find(|target| {
                matches!(instance.life, InstanceState::Running { address: Some(address), .. }
                    if target.name == instance.name && address.has(target.address))
            });
            if let InstanceState::Running { address: Some(address), .. } = instance.life {
                addresses.push(address);
            }
            mended.iter_mut().for_each(|route| route.targets.extend(target.cloned()));
            let mut picture = self.look();
            self.observe(&mut picture, &instance.name, Some(instance.clone()), target.is_some());
            if let Some(tracked) = picture.replicas.get_mut(&instance.name) {
                tracked.planned.traffic =
                    if target.is_some() { Traffic::Serving } else { Traffic::Left };
            }
        }
        for relay in mended.iter_mut().filter_map(|route| route.relay.as_mut()) {
            relay.ports.retain(|_, socket| addresses.iter().any(|address| address.has(*socket)));
        }
        let has_lost = |it: &Route, mended: &Route| {
            it.trial.is_some()
                || it.targets.len() != mended.targets.len()
                || it.relay != mended.relay
        };
        if let Some(mended) = mended.filter(|mended| route.is_some_and(|it| has_lost(it, mended))) {
            self.around.proxies.send(&Request::Set(mended)).await.ok();
        }
    }

    /// Only this loop starts work on a replica, so none starts or ends on one that is being asked about.
    pub(super) async fn inspect_suspects(self: &Arc<Self>) {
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
        if let Some(Instance { kind: LaunchKind::Job, revision, life, .. }) = instance {
            let (started, exit) = match life {
                InstanceState::Running { started, .. } => (started, None),
                InstanceState::Exited(exit) => (Timestamp::now(), Some(exit)),
            };
            if *name == self.job_name() {
                picture.job.get_or_insert(Job { started, revision, exit });
            }
            return;
        }
        let Some(Instance { revision, index, life, .. }) = instance else {
            match picture.replicas.get_mut(name) {
                // It stays in the picture, to carry its failure and its back-off.
                Some(tracked) if tracked.start_failure.is_some() => {
                    tracked.ended(Exit::default(), None, now)
                }
                Some(_) => {
                    self.events.note(Lost, Some(name), "it was removed, and not by cutover");
                    picture.replicas.remove(name);
                }
                None => {}
            }
            return;
        };
        let template =
            picture.release_of(revision.as_ref()).map(|release| release.template.clone());
        // What was stopped has not ended by itself, whoever finds it so.
        let is_stopped = picture.release_of(revision.as_ref()).is_some_and(|it| it.is_stopped);
        let was_tracked = picture.replicas.contains_key(name);
        let is_stray = revision.is_none();
        let tracked = picture
            .replicas
            .entry(name.clone())
            .or_insert_with(|| Tracked::new(name.clone(), revision, index));
        if is_stray {
            tracked.planned.revision = None;
        }
        match life {
            InstanceState::Exited(exit) => {
                let was_expected = !was_tracked || tracked.planned.condition == Condition::Halting;
                if !was_expected && !tracked.planned.has_exited() && tracked.start_failure.is_none()
                {
                    self.events.note(Exited, Some(name), exit.to_string());
                }
                tracked.ended(exit, template.as_ref().filter(|_| !is_stopped), now);
            }
            InstanceState::Running { started, address } if !tracked.is_in_run(started, address) => {
                tracked.began(started, address, now);
                tracked.probing = template
                    .as_ref()
                    .and_then(|template| self.probe(name, address, template, is_ready));
                if is_ready || (template.is_some() && tracked.probing.is_none()) {
                    tracked.planned.condition = Condition::Ready { since: now };
                    picture.futile = None;
                }
            }
            InstanceState::Running { .. } => {}
        }
    }
}
