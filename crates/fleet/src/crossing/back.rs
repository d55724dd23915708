//! Rollbacks: in batches, with the host steps. What fails on the way is reported, and stops nothing.

use cutover_spec::{Deed, Hook};
use cutover_wire::agent::{Commit, Delete, Prepare, Source};
use cutover_wire::report::{Action, Intent};
use cutover_wire::{Code, Failure};
use futures_util::{StreamExt, stream};

use super::scope::Scope;
use super::{Crossing, Outcome, Seat};
use crate::lock::Lease;
use crate::rollout::Pick;
use crate::{Event, HostFailure};

impl Crossing<'_> {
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
                self.tell(Event::Returning { hosts });
            }
            self.in_window(&seats, batch.width, async |seat| self.revert_host(seat, &intent).await)
                .await;
        }
    }

    /// The `rollback` command.
    pub(super) async fn roll_back_to_picks(&self) {
        let batches = self.batches();
        for (at, batch) in batches.iter().enumerate() {
            let hosts = &self.hosts[batch.hosts.clone()];
            if batches.len() > 1 {
                self.tell(Event::Batch {
                    number: at + 1,
                    of: batches.len(),
                    hosts: hosts.to_vec(),
                });
            }
            self.in_window(&self.seats(hosts), batch.width, async |seat| {
                self.roll_back_host(seat).await
            })
            .await;
        }
        self.tell_that_the_schema_stays();
    }

    pub(super) fn tell_that_the_schema_stays(&self) {
        let steps = self.file.course.steps.at(Hook::BeforeDeploy).iter();
        let steps: Vec<_> = steps
            .filter(|step| matches!(step.deed, Deed::Exec(_)))
            .map(|step| step.name.clone())
            .collect();
        if !steps.is_empty() {
            self.tell(Event::SchemaStays { steps });
        }
    }

    /// Gives each host its turn, so many at a time. One that runs what is wanted needs no steps.
    async fn in_window(&self, seats: &[Seat], width: usize, roll: impl AsyncFn(Seat)) {
        let forks =
            self.file.course.batching.forks.map_or(width, |forks| width.min(forks as usize));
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
        if self.file.course.steps.all().any(|(hook, _)| hook.is_per_host()) {
            self.around(&Scope::of_host(self, seat, None).on_the_way_back(), async {}).await;
        }
    }

    async fn around(&self, scope: &Scope, roll: impl Future<Output = ()>) {
        self.or_note(self.take_out(scope).await);
        self.or_note(self.perform(Hook::BeforeHost, scope).await);
        roll.await;
        self.or_note(self.perform(Hook::AfterHost, scope).await);
        self.or_note(self.settle(scope).await);
    }

    async fn revert_host(&self, seat: Seat, intent: &Intent) {
        let (host, before) = (self.host(seat), self.lease(seat));
        let reverted = async {
            let lease = before.renewed().await?;
            let Some(old) = before.current() else {
                return lease.run(Delete { turn: lease.turn(), volumes: false }).await;
            };
            let prepare = Prepare {
                allows_empty: false,
                turn: lease.turn(),
                intent: intent.clone(),
                source: Source::Previous,
                allotment: None,
            };
            let prepared = lease.run(prepare).await?;
            roll(&lease, &Pick { revision: old.revision.clone(), sequence: old.sequence, prepared })
                .await
        };
        match reverted.await {
            Ok(()) => {
                let outcome =
                    if self.board.has_failed(host) { Outcome::Failed } else { Outcome::RolledBack };
                self.board.runs(host, before.locked.status.revision.clone(), outcome);
            }
            Err(failure) => self.note_stuck(seat, failure, Outcome::RollbackFailed),
        }
    }

    async fn roll_back_host(&self, seat: Seat) {
        match roll(self.lease(seat), &self.picks[seat]).await {
            Ok(()) => {
                let outcome =
                    if self.changes(seat) { Outcome::Changed } else { Outcome::Unchanged };
                self.board.runs(self.host(seat), Some(self.revision.clone()), outcome);
            }
            Err(failure) => self.note_stuck(seat, failure, Outcome::Failed),
        }
    }

    fn note_stuck(&self, seat: Seat, failure: HostFailure, outcome: Outcome) {
        let is_lost = self.lease(seat).link.is_lost();
        self.board.mark(&failure.host, if is_lost { Outcome::Unknown } else { outcome });
        self.board.note(failure);
    }
}

/// Takes one host through what it has prepared, or leaves it as it was.
async fn roll(lease: &Lease<'_>, pick: &Pick) -> Result<(), HostFailure> {
    let rolled = async {
        lease.stage(pick).await?;
        lease.swap().await?;
        lease.run(Commit { turn: lease.turn(), has_sequel: false }).await
    };
    let rolled = rolled.await;
    if let Err(failure) = &rolled {
        lease.abort(failure.failure.message.clone()).await.ok();
    }
    rolled
}
