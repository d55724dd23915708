//! The turns of hosts that go in step: a whole batch, or with `strategy: free`, one host.

use std::cell::Cell;

use cutover_protocol::agent::Commit;
use cutover_spec::{BatchStrategy, Hook, OnFailure};
use futures_util::{StreamExt, stream};

use super::scope::Scope;
use super::steps::Halt;
use super::{Crossing, Outcome, Seat};
use crate::lock::Lease;
use crate::verify::Analysis;
use crate::{Error, EventSource, HostFailure, ProgressEvent};

/// How many hosts that wait for their turn are asked how the old revision fares.
const MAX_WITNESSES: usize = 8;

struct Turn {
    seat: Seat,
    scope: Scope,
    /// A host that is done already only passes its gate again, with no steps.
    changes: bool,
    progress: Cell<Progress>,
    is_staged: Cell<bool>,
    /// It has been committed, or given up.
    is_decided: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Waiting,
    /// `before_host` has begun.
    Open,
    /// `after_host` has passed.
    Closed,
}

impl Crossing<'_> {
    pub(super) async fn wave(&self, seats: &[Seat], batch: usize) {
        let turn = |seat: &Seat| Turn {
            seat: *seat,
            scope: Scope::of_host(self, *seat, Some(batch)),
            changes: self.changes(*seat),
            progress: Cell::new(Progress::Waiting),
            is_staged: Cell::new(false),
            is_decided: Cell::new(false),
        };
        let turns: Vec<_> = seats.iter().map(turn).collect();
        seats.iter().for_each(|seat| self.board.begin_turn(self.host(*seat)));
        self.advance(&turns).await;
        if !self.must_break_off() {
            self.side_by_side(undecided(&turns), |turn| self.commit(turn)).await;
        }
        self.side_by_side(&turns, |turn| self.wind_up(turn)).await;
    }

    /// Takes the hosts up to their commit.
    async fn advance(&self, turns: &[Turn]) {
        let strategy = &self.file.strategy;
        self.phase(turns, async |turn| self.open_turn(turn).await).await;
        self.phase(turns, async |turn| self.vacate(turn).await).await;
        self.phase(turns, async |turn| self.stage(turn).await).await;
        let Some(policy) = self.rollout.policy.as_ref().filter(|policy| policy.verify.is_some())
        else {
            self.phase(turns, async |turn| self.swap(turn).await).await;
            return self.phase(turns, async |turn| self.close_turn(turn).await).await;
        };
        // A host that is out of its balancer sees no traffic to be judged by.
        let may_be_out = strategy.balancer != Default::default()
            || !strategy.steps.at(Hook::BeforeHost).is_empty();
        if may_be_out && policy.traffic.is_empty() {
            self.phase(turns, async |turn| self.swap(turn).await).await;
            self.phase(turns, async |turn| self.close_turn(turn).await).await;
            return self.judge(turns, true).await;
        }
        self.phase(turns, async |turn| self.settle(&turn.scope).await).await;
        self.judge(turns, false).await;
        self.phase(turns, async |turn| self.swap(turn).await).await;
        self.phase(turns, async |turn| self.close_turn(turn).await).await;
    }

    /// A batch goes on only as a whole. Under a sliding window, a host in flight finishes its turn.
    fn must_break_off(&self) -> bool {
        let batching = &self.batching;
        self.has_stopped()
            && (batching.strategy == BatchStrategy::Linear || batching.tolerance.is_fatal)
    }

    /// As many at once as `forks` allows.
    pub(super) async fn side_by_side<T, F: Future<Output = ()>>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl FnMut(T) -> F,
    ) {
        let forks = self.batching.forks.map(|forks| forks as usize);
        stream::iter(items).for_each_concurrent(forks, work).await;
    }

    /// One phase on every host that is still in the running. One that fails goes back at once.
    async fn phase(&self, turns: &[Turn], work: impl AsyncFn(&Turn) -> Result<(), Halt>) {
        let one = async |turn: &Turn| {
            if self.must_break_off() {
                return;
            }
            if let Some(failure) = work(turn).await.err().and_then(Halt::failure) {
                self.fail_turn(turn, failure).await;
            }
        };
        self.side_by_side(undecided(turns), one).await;
    }

    pub(super) fn fail(&self, failure: HostFailure, outcome: Outcome) {
        let place = EventSource { host: failure.host.clone(), ..self.lease(0).place() };
        self.tell(ProgressEvent::HostFailed { place, why: failure.failure.message.clone() });
        if let Some(excess) = self.board.fail(failure, outcome) {
            self.tell(ProgressEvent::TooManyFailed(excess));
        }
    }

    async fn fail_turn(&self, turn: &Turn, failure: HostFailure) {
        let reason = failure.failure.message.clone();
        self.fail(failure, Outcome::Failed);
        self.give_up(turn, reason).await;
    }

    async fn give_up(&self, turn: &Turn, reason: String) {
        turn.is_decided.set(true);
        let stop_all = || self.rollout.stop_new_replicas(&self.picks, &reason);
        self.new_replicas_stopped.get_or_init(stop_all).await;
        let lease = self.lease(turn.seat);
        if let Err(failure) = lease.abort(reason).await {
            let outcome =
                if turn.is_staged.get() { Outcome::Unknown } else { Outcome::Unreachable };
            self.board.mark(&failure.host, outcome);
            self.board.note(failure);
        }
    }

    async fn open_turn(&self, turn: &Turn) -> Result<(), Halt> {
        if !turn.changes {
            return Ok(());
        }
        turn.progress.set(Progress::Open);
        self.take_out(&turn.scope).await?;
        self.perform(Hook::BeforeHost, &turn.scope).await
    }

    async fn close_turn(&self, turn: &Turn) -> Result<(), Halt> {
        if !turn.changes {
            return Ok(());
        }
        self.perform(Hook::AfterHost, &turn.scope).await?;
        turn.progress.set(Progress::Closed);
        self.settle(&turn.scope).await
    }

    /// Waits for the agent, unless what it is doing will be given up anyway.
    async fn unless_pointless<T>(&self, call: impl Future<Output = T>) -> Result<T, Halt> {
        let pointless = async {
            self.board.stopped().await;
            if !self.must_break_off() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            done = call => Ok(done),
            () = pointless => Err(Halt::Cancelled),
        }
    }

    async fn vacate(&self, turn: &Turn) -> Result<(), Halt> {
        let (lease, pick) = (self.lease(turn.seat), &self.picks[turn.seat]);
        if !pick.prepared.recreates {
            return Ok(());
        }
        turn.is_staged.set(!lease.client.is_lost());
        Ok(self.unless_pointless(lease.vacate(pick)).await??)
    }

    async fn stage(&self, turn: &Turn) -> Result<(), Halt> {
        let lease = self.lease(turn.seat);
        turn.is_staged.set(!lease.client.is_lost());
        Ok(self.unless_pointless(lease.stage(&self.picks[turn.seat])).await??)
    }

    async fn swap(&self, turn: &Turn) -> Result<(), Halt> {
        let lease = self.lease(turn.seat);
        Ok(self.unless_pointless(lease.swap()).await??)
    }

    /// A host that fails meanwhile counts as any other. A verdict is on the release, so no limit
    /// tolerates it.
    async fn judge(&self, turns: &[Turn], is_swapped: bool) {
        while !self.must_break_off() {
            let seats: Vec<_> =
                undecided(turns).filter(|it| it.changes).map(|it| it.seat).collect();
            let picks: Vec<_> = seats.iter().map(|seat| self.picks[*seat].clone()).collect();
            let part = self.rollout.part(&seats);
            let Some((policy, verify)) = part.judged_by(&picks) else { return };
            let judging = async {
                let earlier = self.board.verification();
                if is_swapped {
                    Analysis::after_swap(&part, verify, &picks, &self.witnesses(turns), &earlier)
                        .await
                } else {
                    Analysis::swap_batch(&part, policy, verify, &picks, &earlier).await
                }
            };
            match self.unless_pointless(judging).await.ok() {
                None => return,
                Some(Ok(steps)) => return self.board.judged(steps),
                Some(Err(error)) if error.overall.is_some() => {
                    return self.condemn(turns, error).await;
                }
                Some(Err(Error { hosts, .. })) => {
                    for failure in hosts {
                        if let Some(turn) =
                            turns.iter().find(|it| *self.host(it.seat) == failure.host)
                        {
                            self.fail_turn(turn, failure).await;
                        }
                    }
                }
            }
        }
    }

    fn witnesses(&self, turns: &[Turn]) -> Vec<Lease<'_>> {
        let mut seats = self.seats(&self.board.hosts_with(&[Outcome::Untouched]));
        seats.retain(|seat| self.changes(*seat) && turns.iter().all(|turn| turn.seat != *seat));
        self.rollout.part(&seats[seats.len().saturating_sub(MAX_WITNESSES)..]).leases
    }

    async fn condemn(&self, turns: &[Turn], verdict: Error) {
        let reason = verdict.summary().message;
        self.board.halt(verdict);
        let judged = undecided(turns).filter(|turn| turn.changes);
        let give_up = async |turn: &Turn| {
            self.board.mark(self.host(turn.seat), Outcome::Failed);
            self.give_up(turn, reason.clone()).await;
        };
        futures_util::future::join_all(judged.map(give_up)).await;
    }

    async fn commit(&self, turn: &Turn) {
        let (lease, has_sequel) = (self.lease(turn.seat), self.has_sequel());
        if let Err(failure) = lease.run(Commit { turn: lease.generation(), has_sequel }).await {
            return self.fail_turn(turn, failure).await;
        }
        turn.is_decided.set(true);
        let outcome = if turn.changes { Outcome::Changed } else { Outcome::Unchanged };
        self.board.runs(self.host(turn.seat), Some(self.revision.clone()), outcome);
    }

    /// Leaves a host that was not committed on its old revision, and in its balancer.
    async fn wind_up(&self, turn: &Turn) {
        let host = self.host(turn.seat);
        let has_begun = turn.is_staged.get() || turn.progress.get() != Progress::Waiting;
        if !turn.is_decided.get() && has_begun {
            self.board
                .mark(host, if turn.changes { Outcome::RolledBack } else { Outcome::Unchanged });
            self.give_up(turn, self.board.error().summary().message).await;
        }
        let is_back = !matches!(self.board.outcome(host), Outcome::Changed | Outcome::Unchanged);
        let takes_steps = is_back && self.batching.on_failure == OnFailure::Rollback;
        if takes_steps && turn.progress.get() == Progress::Open {
            let scope = Scope::of_host(self, turn.seat, turn.scope.batch).on_the_way_back();
            self.or_note(self.perform(Hook::AfterHost, &scope).await);
            self.or_note(self.settle(&scope).await);
        }
        self.or_note(self.settle(&turn.scope).await);
        self.board.end_turn(host);
        if takes_steps && turn.progress.get() == Progress::Closed {
            self.steps_for_a_return(turn.seat).await;
        }
    }
}

fn undecided(turns: &[Turn]) -> impl Iterator<Item = &Turn> {
    turns.iter().filter(|turn| !turn.is_decided.get())
}
