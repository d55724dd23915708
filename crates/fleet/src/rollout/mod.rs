//! One change of one service on all its hosts: every host finishes a step before any takes the next.

use cutover_plan::Budget;
use cutover_plan::revision::{RevisionStatus, StoredRevision};
use cutover_protocol::agent::{
    Abort, Commit, Prepare, PrepareSource, Prepared, ReleaseBudget, Stage, Swap,
};
use cutover_protocol::report::{Action, Health, Intent, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Revision, RolloutPolicy, ServiceName, Verify};
use futures_util::future::{join_all, try_join_all};

use crate::listed;
use crate::lock::Lease;
use crate::verify::Analysis;
use crate::{AnalysisResult, Deployed, Error, HostChange, HostFailure, Partial, ProgressEvent};
use cutover_backend::not_deployed;

/// What one host has prepared, and the name that it is to run under.
#[derive(Clone)]
pub struct PreparedRevision {
    pub revision: Revision,
    pub sequence: u64,
    pub prepared: Prepared,
}

impl PreparedRevision {
    /// One name for all hosts.
    pub fn all(prepared: Vec<Prepared>, revision: &Revision, sequence: u64) -> Vec<Self> {
        prepared
            .into_iter()
            .map(|prepared| Self { revision: revision.clone(), sequence, prepared })
            .collect()
    }
}

/// Whether two revisions must never run at once, on any of the hosts.
pub fn recreates(picks: &[PreparedRevision]) -> bool {
    picks.iter().any(|pick| pick.prepared.recreates)
}

#[derive(Clone)]
pub struct Rollout<'a> {
    pub service: ServiceName,
    pub intent: Intent,
    pub leases: Vec<Lease<'a>>,
    /// For a deploy or a promotion, which are judged by their traffic where this says so.
    pub policy: Option<RolloutPolicy>,
}

impl Lease<'_> {
    pub fn current(&self) -> Option<&StoredRevision> {
        self.locked.held.iter().find(|held| held.standing == RevisionStatus::Current)
    }

    pub fn is_changed_by(
        &self,
        PreparedRevision { revision, prepared, .. }: &PreparedRevision,
    ) -> bool {
        let before = &self.locked.status;
        let was_stopped = before.health == Health::Stopped && prepared.replicas > 0;
        self.current().is_none_or(|held| held.revision != *revision)
            || before.desired != prepared.replicas
            || (was_stopped != prepared.is_stopped && prepared.replicas > 0)
    }

    pub async fn stage(&self, pick: &PreparedRevision) -> Result<(), HostFailure> {
        let (revision, sequence) = (pick.revision.clone(), pick.sequence);
        let budget = self.runner.as_ref().and_then(|runner| {
            let is_same = self.current().is_some_and(|held| held.revision == revision);
            if !is_same && self.locked.status.desired > 0 {
                return Some(runner.start());
            }
            // It replaces no replica, so it needs no turn.
            runner.finish();
            (!is_same).then(|| Budget::start_first(pick.prepared.replicas))
        });
        self.run(Stage { turn: self.generation(), revision, sequence, budget, vacates: false })
            .await
    }

    /// For `rollout.recreate`: stops all else, and starts nothing.
    pub async fn vacate(&self, pick: &PreparedRevision) -> Result<(), HostFailure> {
        let (revision, sequence) = (pick.revision.clone(), pick.sequence);
        if !pick.prepared.recreates || self.current().is_none_or(|held| held.revision == revision) {
            return Ok(());
        }
        self.run(Stage { turn: self.generation(), revision, sequence, budget: None, vacates: true })
            .await
    }

    /// Repeated, it shows that the new revision is still well.
    pub async fn swap(&self) -> Result<(), HostFailure> {
        let Some(runner) = &self.runner else {
            return self.run(Swap { turn: self.generation(), budget: None }).await;
        };
        self.run(Swap { turn: self.generation(), budget: runner.turn().await }).await?;
        if runner.is_awaited() {
            self.client.ask(ReleaseBudget { turn: self.generation() }).await?;
        }
        runner.finish();
        Ok(())
    }

    pub async fn abort(&self, reason: String) -> Result<(), HostFailure> {
        let aborted = self.run(Abort { turn: self.generation(), reason, vacates: false }).await;
        self.runner.iter().for_each(|runner| runner.finish());
        aborted
    }
}

impl<'a> Rollout<'a> {
    pub fn before(&self) -> impl Iterator<Item = &ServiceStatus> + Clone {
        self.leases.iter().map(|lease| &lease.locked.status)
    }

    pub fn held(&self) -> Vec<Vec<StoredRevision>> {
        self.leases.iter().map(|lease| lease.locked.held.clone()).collect()
    }

    /// Each host's current revision. It fails where a host has none.
    pub fn current(&self) -> Result<Vec<&StoredRevision>, HostFailure> {
        self.leases
            .iter()
            .map(|lease| {
                lease.current().ok_or_else(|| lease.client.blame(not_deployed(&self.service)))
            })
            .collect()
    }

    /// What was prepared, under each host's current name.
    pub fn pick_current(
        &self,
        prepared: Vec<Prepared>,
    ) -> Result<Vec<PreparedRevision>, HostFailure> {
        let pick = |(prepared, held): (_, &StoredRevision)| PreparedRevision {
            revision: held.revision.clone(),
            sequence: held.sequence,
            prepared,
        };
        Ok(prepared.into_iter().zip(self.current()?).map(pick).collect())
    }

    pub async fn prepare_one(
        &self,
        lease: &Lease<'_>,
        source: PrepareSource,
    ) -> Result<Prepared, HostFailure> {
        let (intent, allotment) = (self.intent.clone(), lease.allotment.clone());
        let allows_empty = lease.allows_empty;
        let prepared = lease
            .run(Prepare { turn: lease.generation(), intent, source, allotment, allows_empty })
            .await?;
        let is_same =
            |held: &StoredRevision| held.standing == RevisionStatus::Current && held.same_spec;
        let may_replace = matches!(self.intent.action, Action::Deploy | Action::Rollback);
        if let Some(other) = &lease.left_out
            && prepared.recreates
            && may_replace
            && !prepared.held.iter().any(is_same)
        {
            let message = format!(
                "with `rollout.recreate`, two revisions of {} never run at once, and --limit leaves out {other}",
                self.service
            );
            return Err(lease
                .client
                .blame(Failure::new(Code::Usage, message).hint("leave out `--limit`")));
        }
        Ok(prepared)
    }

    /// The first failure ends the step, since the others' work will be given up anyway.
    pub async fn prepare(
        &self,
        source: impl Fn(&Lease) -> PrepareSource,
    ) -> Result<Vec<Prepared>, HostFailure> {
        try_join_all(self.leases.iter().map(|lease| self.prepare_one(lease, source(lease)))).await
    }

    /// Gates, swaps and commits what was picked. If anything fails before the commit, the picking
    /// included, all hosts go back.
    pub async fn finish(
        &self,
        picks: Result<Vec<PreparedRevision>, HostFailure>,
    ) -> Result<Deployed, Error> {
        let picks = self.picked(picks).await?;
        match self.go_live(&picks).await {
            Ok(verification) => Ok(Deployed { verification, ..self.commit(&picks).await? }),
            Err(cause) => {
                self.stop_new_replicas(&picks, &cause.summary().message).await;
                Err(self.give_up(cause).await)
            }
        }
    }

    /// Nothing has started when the picking fails, so every host is as it was.
    pub async fn picked(
        &self,
        picks: Result<Vec<PreparedRevision>, HostFailure>,
    ) -> Result<Vec<PreparedRevision>, Error> {
        let picks = picks.map_err(Error::from);
        if let Err(cause) = &picks {
            self.abort(cause).await;
        }
        picks
    }

    /// With `rollout.recreate`, a change that is given up stops its replicas on all hosts before the abort
    /// starts the old ones on any. A host that fails in this is reported by that abort.
    pub async fn stop_new_replicas(&self, picks: &[PreparedRevision], reason: &str) {
        if recreates(picks) {
            let abort = |turn| Abort { turn, reason: reason.to_owned(), vacates: true };
            join_all(self.leases.iter().map(|lease| lease.run(abort(lease.generation())))).await;
        }
    }

    pub async fn give_up(&self, cause: Error) -> Error {
        let unsure = self.abort(&cause).await;
        cause.unless_unsure(unsure)
    }

    pub fn tell(&self, event: ProgressEvent) {
        self.leases.first().into_iter().for_each(|lease| (lease.client.sink)(event.clone()));
    }

    /// The same change, on some of its hosts.
    pub fn part(&self, places: &[usize]) -> Self {
        let leases = places.iter().map(|place| self.leases[*place].clone()).collect();
        let (service, intent) = (self.service.clone(), self.intent.clone());
        Self { service, intent, leases, policy: self.policy.clone() }
    }

    pub fn tell_of_ended_hold(&self, picks: &[PreparedRevision]) {
        let mut holds = self.before().filter_map(|it| it.hold.as_ref());
        if let Some(hold) = holds.find(|hold| picks.iter().any(|it| it.revision != hold.revision)) {
            self.tell(ProgressEvent::HoldEnds { revision: hold.revision.clone() });
        }
    }

    pub async fn stage(&self, picks: &[PreparedRevision]) -> Result<(), HostFailure> {
        self.tell_of_ended_hold(picks);
        try_join_all(self.leases.iter().zip(picks).map(|(lease, pick)| lease.vacate(pick))).await?;
        try_join_all(self.leases.iter().zip(picks).map(|(lease, pick)| lease.stage(pick)))
            .await
            .map(drop)
    }

    /// Gates on all hosts, verifies, and gives the traffic, for as long as the leases last.
    pub async fn go_live(&self, picks: &[PreparedRevision]) -> Result<Vec<AnalysisResult>, Error> {
        self.stage(picks).await?;
        match self.judged_by(picks) {
            Some((policy, verify)) => Analysis::swap(self, policy, verify, picks).await,
            None => Ok(self.swap().await.map(|()| Vec::new())?),
        }
    }

    /// None unless a new revision is to run, and to be verified.
    pub fn judged_by(&self, picks: &[PreparedRevision]) -> Option<(&RolloutPolicy, Verify)> {
        let is_new = self.replaces(picks) && picks.iter().any(|pick| pick.prepared.replicas > 0);
        self.policy.as_ref().filter(|_| is_new).and_then(|policy| Some((policy, policy.verify?)))
    }

    /// Whether any host gets a revision that it does not run.
    pub fn replaces(&self, picks: &[PreparedRevision]) -> bool {
        self.leases
            .iter()
            .zip(picks)
            .any(|(lease, pick)| lease.current().is_none_or(|held| held.revision != pick.revision))
    }

    pub async fn swap(&self) -> Result<(), HostFailure> {
        try_join_all(self.leases.iter().map(Lease::swap)).await.map(drop)
    }

    pub async fn commit(&self, picks: &[PreparedRevision]) -> Result<Deployed, Error> {
        let commit = self
            .leases
            .iter()
            .map(|lease| lease.run(Commit { turn: lease.generation(), has_sequel: false }));
        let commits = Partial::of(commit).await;
        if commits.failures.is_empty() {
            return Ok(self.outcome(picks));
        }
        let cause = Error::from(commits.failures.clone());
        let has_failed =
            |lease: &&Lease| commits.failures.iter().any(|it| it.host == *lease.client.host());
        let (failed, committed): (Vec<_>, Vec<_>) = self.leases.iter().partition(has_failed);
        let unsure = abort(failed.iter().copied(), &cause).await;
        if committed.is_empty() {
            return Err(cause.unless_unsure(unsure));
        }
        let hosts = |leases: Vec<&Lease>| listed(leases.iter().map(|lease| lease.client.host()));
        let (action, service) = (self.intent.action, &self.service);
        let message = format!(
            "hosts are mixed: the {action} of {service} is live on {}, but not confirmed on {}",
            hosts(committed),
            hosts(failed)
        );
        Err(Error::mixed(message, commits.failures))
    }

    pub fn changes(&self, picks: &[PreparedRevision]) -> bool {
        self.leases.iter().zip(picks).any(|(lease, pick)| lease.is_changed_by(pick))
    }

    pub fn outcome(&self, picks: &[PreparedRevision]) -> Deployed {
        let hosts = self.leases.iter().zip(picks).map(|(lease, pick)| HostChange {
            host: lease.client.host().clone(),
            previous: lease.locked.status.revision.clone(),
            replicas: pick.prepared.replicas,
        });
        Deployed {
            service: self.service.clone(),
            revision: picks
                .first()
                .filter(|_| !self.service.is_accessory())
                .map(|pick| pick.revision.clone()),
            changed: self.changes(picks),
            hosts: hosts.collect(),
            verification: Vec::new(),
            report: Vec::new(),
            preview_token: None,
            declared: self.before().map(|status| status.counts().1).max().unwrap_or(0),
            is_spread: self
                .leases
                .iter()
                .flat_map(|it| &it.allotment)
                .any(|it| it.pool.is_spread()),
        }
    }

    /// Gives the hosts that did not confirm that they went back.
    pub async fn abort(&self, cause: &Error) -> Vec<HostFailure> {
        abort(self.leases.iter(), cause).await
    }
}

async fn abort<'a>(leases: impl Iterator<Item = &'a Lease<'a>>, cause: &Error) -> Vec<HostFailure> {
    let reason = cause.summary().message;
    Partial::of(leases.map(|lease| lease.abort(reason.clone()))).await.failures
}
