//! Carrying out the planner's actions. Each runs beside the loop, and reports back through the picture.

use std::sync::Arc;
use std::time::Duration;

use cutover_plan::{Action, Condition, FailureStreak, Replica, Traffic};
use cutover_protocol::peers::RELAY_LIFE;
use cutover_protocol::{Code, Failure};
use cutover_runtime::Exit;
use cutover_spec::{ReplicaName, StopSpec};
use tokio_util::task::AbortOnDropHandle;

use super::Service;
use super::ledger::Ledger;
use super::picture::Picture;
use super::tracked::Tracked;
use crate::telemetry::events::EventKind;

/// For a replica whose revision is not known.
const DEFAULT_DRAIN: Duration = Duration::from_secs(30);
/// A stray was never ours to wait for.
const STRAY_STOP: StopSpec = StopSpec { signal: None, timeout: Duration::from_secs(1) };

fn stop_of(ledger: &Ledger, replica: &Replica) -> StopSpec {
    let of = |revision| {
        ledger.release(revision).map(|release| release.template.stop).unwrap_or_default()
    };
    replica.revision.as_ref().map_or(STRAY_STOP, of)
}

impl Service {
    pub(super) fn carry_out(self: &Arc<Self>, picture: &mut Picture, actions: Vec<Action>) {
        let current = picture.ledger.current().map(|release| &release.revision);
        if actions.iter().any(
            |action| matches!(action, Action::Create { revision, .. } if Some(revision) == current),
        ) {
            let count = picture.futile.map_or(0, |futile| futile.count) + 1;
            picture.futile = Some(FailureStreak { count, last: self.now() });
        }
        for action in actions {
            self.explain(picture, &action);
            match action {
                Action::Create { name, revision, index } => {
                    picture
                        .replicas
                        .insert(name.clone(), Tracked::new(name.clone(), Some(revision), index));
                    self.launch(picture, name, false)
                }
                Action::Restart(name) => self.launch(picture, name, true),
                Action::Drain(name) => self.drain(picture, name),
                Action::Halt(name) => self.halt(picture, name),
                Action::Remove(name) => self.remove(picture, name),
            };
        }
    }

    fn explain(&self, picture: &Picture, action: &Action) {
        let current = picture.ledger.current();
        let (kind, name, why) = match action {
            Action::Create { name, revision, .. } => {
                let present =
                    picture.replicas.values().filter(|it| it.planned.belongs_to(revision)).count();
                let why = match (&picture.attempt, current) {
                    (Some(attempt), _) if attempt.release.revision == *revision => {
                        format!("for the {}", attempt.intent.action)
                    }
                    (_, Some(current)) if present >= current.replicas as usize => {
                        "to take the place of another".to_owned()
                    }
                    _ => "there were too few".to_owned(),
                };
                (EventKind::Created, name, why)
            }
            Action::Restart(name) => {
                let crashes = picture.replicas.get(name).map_or(0, |it| it.planned.crashes);
                let why = if crashes > 1 {
                    format!("after {crashes} exits in a row")
                } else {
                    "it was not running".to_owned()
                };
                (EventKind::Restarted, name, why)
            }
            Action::Halt(name) => (
                EventKind::Stopped,
                name,
                match (picture.is_paused, picture.is_behind) {
                    (true, _) => "for a backup or restore",
                    (_, true) => "the other hosts run a later revision",
                    _ => "as asked",
                }
                .to_owned(),
            ),
            Action::Remove(name) => {
                let why = match picture.replicas.get(name).map(|it| &it.planned) {
                    None | Some(Replica { revision: None, .. }) => {
                        "a stray with the service's labels"
                    }
                    Some(it) if it.revision.as_ref() != current.map(|it| &it.revision) => {
                        "its revision is not the one to run"
                    }
                    Some(it) if it.is_condemned => "it is replaced, as asked",
                    Some(it) if !it.is_ready() => "there were too many, and it was not ready",
                    Some(_) => "there were too many",
                };
                (EventKind::Removed, name, why.to_owned())
            }
            Action::Drain(_) => return,
        };
        self.events.note(kind, Some(name), why);
    }

    pub(super) fn update(&self, name: &ReplicaName, change: impl FnOnce(&mut Tracked)) {
        self.amend(|picture| picture.replicas.get_mut(name).map(change));
    }

    /// A replica that has exited is started again where it is, so that its log is kept. Where that
    /// fails, it is made anew.
    fn launch(
        self: &Arc<Self>,
        picture: &mut Picture,
        name: ReplicaName,
        exists: bool,
    ) -> Option<()> {
        let tracked = picture.replicas.get_mut(&name)?;
        let release = picture.ledger.release(tracked.planned.revision.as_ref()?)?;
        (tracked.is_busy, tracked.planned.condition, tracked.start_failure) =
            (true, Condition::Creating, None);
        tracked.launched = Some(self.now());
        let launch = release.launch(&self.name, name, tracked.planned.index);
        let service = self.clone();
        tokio::spawn(async move {
            let (runtime, name) = (&service.around.runtime, &launch.name);
            let started = async {
                if exists {
                    match runtime.start(name).await {
                        Err(failure) if failure.code != Code::GateFailed => {}
                        // An `init` container would do no better in a new replica.
                        started => return started,
                    }
                    // It may lack only one of its other containers, while its own still serves.
                    if launch.template.extra_containers().next().is_some() {
                        match runtime.create(&launch).await {
                            Err(failure) if failure.code != Code::GateFailed => {
                                runtime.stop(name, launch.template.stop).await?;
                            }
                            mended => return mended,
                        }
                    }
                    service.events.note(
                        EventKind::Lost,
                        Some(name),
                        "it could not be started again, as after a `docker rm`",
                    );
                    service.events.note(EventKind::Created, Some(name), "there were too few");
                    // What an accessory wrote outside its volumes is data too.
                    if !service.name.is_accessory() {
                        runtime.remove(name).await?;
                    }
                }
                runtime.create(&launch).await
            };
            let started = tokio::select! {
                started = service.start_with_mounts(&launch, started) => started,
                () = service.unwanted(name), if !launch.template.init.is_empty() => Ok(()),
            };
            let failure = started.err().map(|failure| {
                let redactor = service.look().redactor();
                let details = failure.details.into_iter().map(|it| redactor.apply(it)).collect();
                Failure { message: redactor.apply(failure.message), details, ..failure }
            });
            failure.iter().for_each(|failure| {
                service.events.note(EventKind::Exited, Some(name), &failure.message)
            });
            service.update(name, |tracked| {
                (tracked.is_busy, tracked.start_failure) = (false, failure)
            });
            service.suspect([launch.name]);
        });
        Some(())
    }

    /// Ends when the replica is to go, so that its `init` containers are not waited for.
    async fn unwanted(&self, name: &ReplicaName) {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            let picture = self.look();
            if picture.replicas.get(name).is_none_or(|it| picture.is_leaving(it)) {
                return;
            }
        }
    }

    fn drain(self: &Arc<Self>, picture: &mut Picture, name: ReplicaName) -> Option<()> {
        let tracked = picture.replicas.get_mut(&name)?;
        let release =
            tracked.planned.revision.as_ref().and_then(|revision| picture.ledger.release(revision));
        let proxy = release.and_then(|release| release.template.proxy.as_ref());
        // Another host may yet begin a request on a connection that it has.
        let grace = if picture.abroad.is_some() { RELAY_LIFE } else { Duration::ZERO };
        let patience = proxy.map_or(DEFAULT_DRAIN, |proxy| proxy.drain_timeout) + grace;
        let service = self.clone();
        tracked.planned.traffic = Traffic::Draining;
        tracked.draining = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            service.around.proxies.drain(name.clone(), patience).await;
            service.update(&name, |tracked| tracked.planned.traffic = Traffic::Idle);
        })));
        Some(())
    }

    /// Where it fails, the replica is found running, and is halted again.
    fn halt(self: &Arc<Self>, picture: &mut Picture, name: ReplicaName) -> Option<()> {
        let tracked = picture.replicas.get_mut(&name)?;
        (tracked.is_busy, tracked.planned.condition, tracked.probing) =
            (true, Condition::Halting, None);
        let (service, stop) = (self.clone(), stop_of(&picture.ledger, &tracked.planned));
        tokio::spawn(async move {
            if service.around.runtime.stop(&name, stop).await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            service.update(&name, |tracked| tracked.is_busy = false);
            service.suspect([name]);
        });
        Some(())
    }

    /// Tries until it works. Once stopped, the replica holds no room.
    fn remove(self: &Arc<Self>, picture: &mut Picture, name: ReplicaName) -> Option<()> {
        let tracked = picture.replicas.get_mut(&name)?;
        (tracked.is_busy, tracked.planned.removing, tracked.probing) = (true, true, None);
        let stop = stop_of(&picture.ledger, &tracked.planned);
        let service = self.clone();
        tokio::spawn(async move {
            let once = || async {
                service.around.runtime.stop(&name, stop).await?;
                service
                    .update(&name, |tracked| tracked.ended(Exit::default(), None, service.now()));
                service.around.runtime.remove(&name).await
            };
            let mut pause = Duration::from_millis(250);
            while let Err(failure) = once().await {
                tracing::warn!("{failure}");
                service.update(&name, |tracked| tracked.removal_failure = Some(failure));
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(Duration::from_secs(10));
            }
            service.amend(|picture| {
                picture.replicas.remove(&name);
                picture.is_untidy = true;
            });
        });
        Some(())
    }
}
