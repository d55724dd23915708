//! The picture of a service, as a user sees it.

use cutover_plan::{Condition, Moment, Traffic, revision};
use cutover_protocol::report::{
    Health, HistoryEntry, HoldStatus, ReplicaState, ReplicaStatus, ServiceStatus,
};
use cutover_spec::{Check, ServiceName, WorkloadKind};
use jiff::Timestamp;

use super::Service;
use super::ledger::{Hold, StepRun};
use super::picture::{Custody, Picture};
use super::schedule::Job;
use super::tracked::Tracked;

/// One that has stopped and is being removed is as good as gone.
fn is_shown(tracked: &&Tracked) -> bool {
    !(tracked.planned.removing && tracked.planned.has_exited()) || tracked.removal_failure.is_some()
}

impl Service {
    pub fn is_present(&self) -> bool {
        let picture = self.look();
        matches!(picture.custody, Custody::Unreadable(_))
            || picture.ledger.current().is_some()
            || picture.attempt.is_some()
            || picture.ledger.hold.is_some()
            || picture.running_step().is_some()
            || picture.replicas.values().any(|tracked| is_shown(&tracked))
    }

    pub fn history(&self) -> Vec<(ServiceName, HistoryEntry)> {
        self.look().ledger.history.iter().map(|entry| (self.name.clone(), entry.clone())).collect()
    }

    pub fn status(&self) -> ServiceStatus {
        let picture = self.look();
        let current = picture.ledger.current();
        let (live, desired) =
            (picture.serving().count() as u32, current.map_or(0, |it| it.replicas));
        let (peers, pool) = (&self.around.peers, current.and(picture.ledger.settings.pool.clone()));
        let trouble = picture.trouble().cloned().or_else(|| pool.as_ref().and(peers.trouble()));
        let spread = pool.as_ref().filter(|pool| pool.is_spread());
        let kind =
            current.map(|release| &release.template.kind).filter(|kind| kind.runs_on_one_host());
        let job = picture.job.as_ref().filter(|_| picture.schedule().is_some());
        let mut replicas: Vec<_> = picture.replicas.values().filter(is_shown).collect();
        replicas.sort_by_key(|tracked| (&tracked.planned.revision, tracked.planned.index));
        let is_looping =
            replicas.iter().any(|it| it.is_crash_looping(self.now()) && !it.planned.removing);
        let complete =
            replicas.iter().filter(|it| it.planned.is_complete() && !it.planned.removing).count()
                as u32;
        ServiceStatus {
            service: self.name.clone(),
            is_deployed: current.is_some(),
            revision: current.and_then(|release| release.shown_revision(&self.name)),
            image: current.and_then(|release| release.template.app.image.clone()),
            live,
            desired,
            declared: current
                .filter(|_| spread.is_none())
                .map_or(desired, |release| release.declared),
            health: match live {
                0 if current.is_some_and(|release| release.is_stopped) => Health::Stopped,
                0 if job.is_some_and(Job::has_failed) => Health::Degraded,
                0 if desired == 0 && (kind.is_some() || picture.ledger.hold.is_some()) => {
                    Health::Idle
                }
                0 if desired == 0 && spread.is_some_and(|pool| pool.total > 0) => Health::Idle,
                0 if desired == 0 && current.is_some() => Health::Stopped,
                0 if complete > 0 && complete >= desired => Health::Idle,
                0 => Health::Down,
                _ if live + complete < desired || is_looping || trouble.is_some() => {
                    Health::Degraded
                }
                _ => Health::Healthy,
            },
            locked_by: picture.running_step().map(StepRun::holder),
            running_step: picture.running_step().map(|run| run.name.clone()),
            migrated: picture
                .ledger
                .steps
                .iter()
                .rfind(|run| run.is_once)
                .map(|run| run.release.revision.clone()),
            is_unfinished: picture.ledger.is_unfinished,
            is_withdrawn: picture.is_withdrawn,
            differences: Vec::new(),
            kept: picture.ledger.kept().iter().map(|release| release.revision.clone()).collect(),
            previous: revision::to_roll_back_to(&[picture.held(None)]),
            replicas: replicas
                .into_iter()
                .map(|tracked| replica(&picture, tracked, self.name.is_accessory(), self.now()))
                .collect(),
            deployed_to: picture.ledger.settings.hosts.clone(),
            lead: kind.and(picture.ledger.settings.lead.clone()),
            hold: picture.ledger.hold.clone().map(|Hold { release, settings, token }| HoldStatus {
                revision: release.revision,
                sequence: release.sequence,
                token,
                policy: settings.policy,
                pool: settings.pool,
            }),
            maintenance: picture.ledger.maintenance.clone(),
            is_public: current
                .and_then(|release| release.template.proxy.as_ref())
                .is_some_and(|proxy| !proxy.hosts.is_empty()),
            standby_until: picture
                .on_standby()
                .next()
                .and(picture.standby())
                .map(|standby| standby.until),
            last_run: job.map(Job::describe),
            has_untold_rollback: picture.has_untold_rollback,
            is_singleton: kind == Some(&WorkloadKind::Singleton),
            next_run: picture.schedule().and_then(|schedule| schedule.next_after(Timestamp::now())),
            volumes: current.map(|it| it.template.volumes()).unwrap_or_default(),
            routes: current.map(|it| it.template.routes()).unwrap_or_default(),
            needs: picture.ledger.settings.membership.needs.iter().cloned().collect(),
            trouble,
            certificates: self.certificates(&picture),
            is_drained: peers.read(|standing| standing.is_drained),
            has_peers: picture.abroad.is_some(),
            failover: peers.failover(),
            policy: picture.ledger.settings.policy.clone(),
            labels: current.map(|it| it.template.labels.clone()).unwrap_or_default(),
            pool,
        }
    }
}

fn replica(picture: &Picture, tracked: &Tracked, is_accessory: bool, now: Moment) -> ReplicaStatus {
    let planned = &tracked.planned;
    let state = match planned.condition {
        _ if planned.removing => ReplicaState::Stopping,
        Condition::Halting => ReplicaState::Stopping,
        Condition::Exited { .. }
            if picture.ledger.current().is_some_and(|it| it.is_stopped)
                || picture.is_paused
                || picture.is_behind =>
        {
            ReplicaState::Stopped
        }
        _ if picture.is_leaving(tracked) => ReplicaState::Draining,
        Condition::Ready { .. } if planned.traffic == Traffic::Serving => ReplicaState::Ready,
        Condition::Ready { .. }
            if picture.on_standby().any(|it| it.planned.name == planned.name) =>
        {
            ReplicaState::Standby
        }
        Condition::Ready { .. } => ReplicaState::Waiting,
        _ if tracked.is_crash_looping(now) => ReplicaState::CrashLoop,
        Condition::Creating | Condition::Starting { .. } => ReplicaState::Starting,
        Condition::Unready { .. } => ReplicaState::Unready,
        Condition::Exited { .. } => ReplicaState::Exited,
    };
    let failure = tracked.removal_failure.as_ref().or(tracked.start_failure.as_ref());
    let exit =
        tracked.exit.filter(|_| matches!(state, ReplicaState::Exited | ReplicaState::CrashLoop));
    let reading = tracked.last_check.as_ref().filter(|_| !planned.has_exited());
    let port = picture.release_of(planned.revision.as_ref()).and_then(|release| {
        match (&release.template.proxy, &release.template.app.health.check) {
            (Some(proxy), _) => Some(proxy.port),
            (_, Some(Check::Http { port, .. } | Check::Tcp { port })) => Some(*port),
            _ => None,
        }
    });
    ReplicaStatus {
        name: planned.name.clone(),
        revision: planned.revision.clone().filter(|_| !is_accessory),
        index: planned.index,
        node: None,
        started: tracked.run.filter(|_| tracked.address.is_some()),
        state,
        address: tracked.address.zip(port).map(|(address, port)| address.socket(port)),
        restarts: tracked.restarts,
        check: reading.map(|reading| reading.answer.clone()),
        detail: failure
            .map(|it| it.message.clone())
            .or(exit.map(|it| it.to_string()))
            .or(reading.map(ToString::to_string)),
    }
}
