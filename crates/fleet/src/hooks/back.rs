//! Rollbacks: in batches, with the host steps. What fails on the way is reported, and stops nothing.

use cutover_protocol::agent::{Commit, Delete, Prepare, PrepareSource};
use cutover_protocol::report::{Action, Intent};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Hook, StepAction};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::scope::Scope;
use super::{Crossing, Outcome, Seat};
use crate::lock::Lease;
use crate::rollout::{PreparedRevision, Rollout, recreates};
use crate::{HostFailure, ProgressEvent};

impl<'a> Crossing<'a> {
    pub fn has_changed(&self) -> bool {
        !self.board.hosts_with(&[Outcome::Changed]).is_empty()
    }

    /// Undoes a change that went well, for a failure elsewhere. It gives the hosts that did not go back.
    pub async fn take_back(&self) -> Vec<HostFailure> {
        self.revert().await;
        let why = "it was taken back, since another member of its group failed";
        self.announce_conclusion(Failure::new(Code::Degraded, why)).await;
        if self.has_migrated.get() {
            self.tell_that_the_schema_stays();
        }
        let stuck = self.board.hosts_with(&[Outcome::RollbackFailed, Outcome::Unknown]);
        self.board.error().hosts.into_iter().filter(|it| stuck.contains(&it.host)).collect()
    }

    /// Returns the hosts that this command has committed to what they ran before, the last first.
    pub(super) async fn revert(&self) {
        let is_changed = |seat: &Seat| self.board.outcome(self.host(*seat)) == Outcome::Changed;
        let intent = Intent {
            time: jiff::Timestamp::now(),
            action: Action::Rollback,
            ..self.rollout.intent.clone()
        };
        for batch in self.batches().into_iter().rev() {
            let hosts = &self.hosts[batch.hosts];
            let in_batch = (0..self.picks.len()).filter(|seat| hosts.contains(self.host(*seat)));
            let seats: Vec<_> = in_batch.filter(is_changed).collect();
            if !seats.is_empty() {
                let hosts = seats.iter().map(|seat| self.host(*seat).clone()).collect();
                self.tell(ProgressEvent::Returning { hosts });
            }
            if recreates(&self.picks) {
                self.all_at_once(&seats, self.revert_together(&seats, &intent)).await;
            } else {
                let revert = async |seat| self.revert_host(seat, &intent).await;
                self.in_window(&seats, batch.width, revert).await;
            }
        }
    }

    /// The `rollback` command.
    pub(super) async fn roll_back_to_picks(&self) {
        // With `recreate`, staging tells of it.
        if !recreates(&self.picks) {
            self.rollout.tell_of_ended_hold(&self.picks);
        }
        let batches = self.batches();
        for (at, batch) in batches.iter().enumerate() {
            let hosts = &self.hosts[batch.hosts.clone()];
            if batches.len() > 1 {
                self.tell(ProgressEvent::Batch {
                    number: at + 1,
                    of: batches.len(),
                    hosts: hosts.to_vec(),
                });
            }
            let seats = self.seats(hosts);
            if recreates(&self.picks) {
                self.all_at_once(&seats, self.roll_back_together(&seats)).await;
            } else {
                let roll_back = async |seat| {
                    self.note_rolled_back(seat, roll(self.lease(seat), &self.picks[seat]).await);
                };
                self.in_window(&seats, batch.width, roll_back).await;
            }
        }
        self.tell_that_the_schema_stays();
    }

    pub(super) fn tell_that_the_schema_stays(&self) {
        let steps = self.file.strategy.steps.at(Hook::BeforeDeploy).iter();
        let steps: Vec<_> = steps
            .filter(|step| matches!(step.action, StepAction::Exec(_)))
            .map(|step| step.name.clone())
            .collect();
        if !steps.is_empty() {
            self.tell(ProgressEvent::SchemaStays { steps });
        }
    }

    /// Gives each host its turn, so many at a time. One that runs what is wanted needs no steps.
    async fn in_window(&self, seats: &[Seat], width: usize, roll: impl AsyncFn(Seat)) {
        let forks = self.batching.forks.map_or(width, |forks| width.min(forks as usize));
        let turn = async |seat: &Seat| {
            self.board.begin_turn(self.host(*seat));
            if self.changes(*seat) {
                let scope = Scope::of_host(self, *seat, None).on_the_way_back();

                self.around(&scope, roll(*seat)).await;
            } else {
                roll(*seat).await;
            }
            self.board.end_turn(self.host(*seat));
        };
        stream::iter(seats).for_each_concurrent(forks, turn).await;
    }

    /// For a host that went back by one route swap, after its steps had passed for the new revision.
    pub(super) async fn steps_for_a_return(&self, seat: Seat) {
        if self.file.strategy.steps.all().any(|(hook, _)| hook.is_per_host()) {
            self.around(&Scope::of_host(self, seat, None).on_the_way_back(), async {}).await;
        }
    }

    /// For `rollout.recreate`: all hosts take their turn together.
    async fn all_at_once(&self, seats: &[Seat], roll: impl Future<Output = ()>) {
        let changing = seats.iter().filter(|seat| self.changes(**seat));
        let scopes: Vec<_> =
            changing.map(|seat| Scope::of_host(self, *seat, None).on_the_way_back()).collect();
        for seat in seats {
            self.board.begin_turn(self.host(*seat));
        }
        self.side_by_side(&scopes, |scope| self.before_return(scope)).await;
        roll.await;
        self.side_by_side(&scopes, |scope| self.after_return(scope)).await;
        for seat in seats {
            self.board.end_turn(self.host(*seat));
        }
    }

    async fn around(&self, scope: &Scope, roll: impl Future<Output = ()>) {
        self.before_return(scope).await;
        roll.await;
        self.after_return(scope).await;
    }

    async fn before_return(&self, scope: &Scope) {
        self.or_note(self.take_out(scope).await);
        self.or_note(self.perform(Hook::BeforeHost, scope).await);
    }

    async fn after_return(&self, scope: &Scope) {
        self.or_note(self.perform(Hook::AfterHost, scope).await);
        self.or_note(self.settle(scope).await);
    }

    /// Prepares what the host ran before. None where that was nothing, and the service is deleted again.
    async fn prepare_revert(
        &self,
        seat: Seat,
        intent: &Intent,
    ) -> Result<Option<(Lease<'a>, PreparedRevision)>, HostFailure> {
        let lease = self.lease(seat).renewed().await?;
        let Some(old) = self.lease(seat).current() else {
            lease.run(Delete { turn: lease.generation(), volumes: false }).await?;
            return Ok(None);
        };
        let prepare = Prepare {
            allows_empty: false,
            turn: lease.generation(),
            intent: intent.clone(),
            source: PrepareSource::Previous,
            allotment: None,
        };
        let mut prepared = lease.run(prepare).await?;
        // The way back parts the same two revisions, whatever the old one's file said.
        prepared.recreates = recreates(&self.picks);
        Ok(Some((
            lease,
            PreparedRevision { revision: old.revision.clone(), sequence: old.sequence, prepared },
        )))
    }

    async fn revert_host(&self, seat: Seat, intent: &Intent) {
        let reverted = match self.prepare_revert(seat, intent).await {
            Ok(Some((lease, pick))) => roll(&lease, &pick).await,
            Ok(None) => Ok(()),
            Err(failure) => Err(failure),
        };
        self.note_reverted(seat, reverted);
    }

    /// No host goes back unless all can, since one that stayed would run beside the old revision.
    async fn revert_together(&self, seats: &[Seat], intent: &Intent) {
        let prepared = join_all(seats.iter().map(|seat| self.prepare_revert(*seat, intent))).await;
        let (mut rolling, mut picks, mut obstacle) = (Vec::new(), Vec::new(), None);
        let mut rollout = self.rollout.part(&[]);
        for (&seat, prepared) in seats.iter().zip(prepared) {
            match prepared {
                Ok(Some((lease, pick))) => {
                    rolling.push(seat);
                    rollout.leases.push(lease);
                    picks.push(pick);
                }
                Ok(None) => self.note_reverted(seat, Ok(())),
                Err(failure) => {
                    self.note_reverted(seat, Err(failure.clone()));
                    obstacle = Some(failure);
                }
            }
        }
        let outcomes = match obstacle {
            Some(cause) => give_up_together(&rollout, &picks, cause).await,
            None => roll_together(&rollout, &picks).await,
        };
        for (seat, outcome) in rolling.into_iter().zip(outcomes) {
            self.note_reverted(seat, outcome);
        }
    }

    async fn roll_back_together(&self, seats: &[Seat]) {
        let picks: Vec<_> = seats.iter().map(|seat| self.picks[*seat].clone()).collect();
        let outcomes = roll_together(&self.rollout.part(seats), &picks).await;
        for (seat, outcome) in seats.iter().zip(outcomes) {
            self.note_rolled_back(*seat, outcome);
        }
    }

    fn note_reverted(&self, seat: Seat, reverted: Result<(), HostFailure>) {
        let host = self.host(seat);
        match reverted {
            Ok(()) => {
                let outcome =
                    if self.board.has_failed(host) { Outcome::Failed } else { Outcome::RolledBack };
                self.board.runs(host, self.lease(seat).locked.status.revision.clone(), outcome);
            }
            Err(failure) => self.note_stuck(seat, failure, Outcome::RollbackFailed),
        }
    }

    fn note_rolled_back(&self, seat: Seat, rolled: Result<(), HostFailure>) {
        match rolled {
            Ok(()) => {
                let outcome =
                    if self.changes(seat) { Outcome::Changed } else { Outcome::Unchanged };
                self.board.runs(self.host(seat), Some(self.revision.clone()), outcome);
            }
            Err(failure) => self.note_stuck(seat, failure, Outcome::Failed),
        }
    }

    fn note_stuck(&self, seat: Seat, failure: HostFailure, outcome: Outcome) {
        let is_lost = self.lease(seat).client.is_lost();
        self.board.mark(&failure.host, if is_lost { Outcome::Unknown } else { outcome });
        self.board.note(failure);
    }
}

/// Takes one host through what it has prepared, or leaves it as it was.
async fn roll(lease: &Lease<'_>, pick: &PreparedRevision) -> Result<(), HostFailure> {
    let rolled = async {
        lease.stage(pick).await?;
        lease.swap().await?;
        commit(lease).await
    };
    abort_on_failure(lease, rolled.await).await
}

/// The same for all hosts or for none. It gives each host's outcome.
async fn roll_together(
    rollout: &Rollout<'_>,
    picks: &[PreparedRevision],
) -> Vec<Result<(), HostFailure>> {
    let swapped = async {
        rollout.stage(picks).await?;
        rollout.swap().await
    };
    if let Err(cause) = swapped.await {
        return give_up_together(rollout, picks, cause).await;
    }
    let finish = async |lease| abort_on_failure(lease, commit(lease).await).await;
    join_all(rollout.leases.iter().map(finish)).await
}

async fn give_up_together(
    rollout: &Rollout<'_>,
    picks: &[PreparedRevision],
    cause: HostFailure,
) -> Vec<Result<(), HostFailure>> {
    rollout.stop_new_replicas(picks, &cause.failure.message).await;
    let give_up = async |lease: &Lease<'_>| {
        let mut failure = cause.clone();
        if *lease.client.host() != cause.host {
            let message = format!("it did not go back, since {} could not", cause.host);
            failure = lease.client.blame(Failure::new(cause.failure.code, message));
        }
        abort_on_failure(lease, Err(failure)).await
    };
    join_all(rollout.leases.iter().map(give_up)).await
}

async fn commit(lease: &Lease<'_>) -> Result<(), HostFailure> {
    lease.run(Commit { turn: lease.generation(), has_sequel: false }).await
}

async fn abort_on_failure(
    lease: &Lease<'_>,
    outcome: Result<(), HostFailure>,
) -> Result<(), HostFailure> {
    if let Err(failure) = &outcome {
        lease.abort(failure.failure.message.clone()).await.ok();
    }
    outcome
}
