//! One change on its way across the fleet: batch by batch, with steps around the whole, each batch
//! and each host. A batch is provisional until it is committed; after that, only a rollback undoes it.

mod approach;
mod back;
mod balancer;
mod board;
mod crew;
mod masks;
mod migration;
mod remarks;
mod scope;
mod steps;
mod undo;
mod variables;
mod wave;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use cutover_plan::rollout::{Batch, batches};
use cutover_protocol::agent::Finish;
use cutover_protocol::report::Action;
use cutover_protocol::{Code, Failure};
use cutover_spec::{
    BatchStrategy, Batching, FailureLimits, Hook, Host, OnFailure, Revision, Service,
};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::sync::OnceCell;

pub use self::approach::deploy;
use self::board::Board;
use self::crew::Crew;
pub use self::crew::outstanding;
pub use self::masks::Masks;
use self::scope::Scope;
use self::variables::Variables;
use crate::Outcome;
use crate::agent_client::AgentClient;
use crate::listed;
use crate::lock::Lease;
use crate::rollout::{PreparedRevision, Rollout, recreates};
use crate::{Deployed, Error, HookEvent, HostFailure, Partial, ProgressEvent, SshBackend};

/// A host's place in the rollout's leases and picks.
type Seat = usize;

pub struct Crossing<'a> {
    file: &'a Service,
    rollout: Rollout<'a>,
    picks: Vec<PreparedRevision>,
    revision: Revision,
    /// All hosts in the order of their turns, those that were lost on the way here included.
    hosts: Vec<Host>,
    crew: Crew,
    board: Board,
    masks: Rc<Masks>,
    /// The file's, unless `rollout.recreate` overrules it.
    batching: Batching,
    /// Set once the new replicas of a failed `recreate` have stopped on all hosts.
    new_replicas_stopped: OnceCell<()>,
    /// What steps have registered for all hosts, and for each.
    shared: RefCell<Variables>,
    own: RefCell<BTreeMap<Seat, Variables>>,
    has_migrated: Cell<bool>,
    leaving: balancer::Leaving,
    /// Leases of the hosts outside `--limit`, so that no migration starts there.
    _bystanders: Vec<AgentClient>,
}

/// What a [`Crossing`] starts from.
pub struct Departure<'a> {
    pub file: &'a Service,
    pub rollout: Rollout<'a>,
    pub picks: Vec<PreparedRevision>,
    /// The hosts that could not be reached or prepared.
    pub lost: Vec<HostFailure>,
    /// The runners that have been tried already.
    pub vanguard: Partial<AgentClient>,
    pub masks: Rc<Masks>,
}

impl<'a> Crossing<'a> {
    /// Reaches all that the steps need, and checks all that can be checked. No host has changed when
    /// this fails.
    pub async fn begin(departure: Departure<'a>, backend: &SshBackend) -> Result<Self, Error> {
        let Departure { file, rollout, picks, lost, vanguard, masks } = departure;
        let lease = |host: &Host| rollout.leases.iter().find(|lease| lease.client.host() == host);
        let is_lost = |host: &Host| lost.iter().any(|failure| failure.host == *host);
        let mut hosts: Vec<_> = file
            .hosts
            .iter()
            .filter(|host| lease(host).is_some() || is_lost(host))
            .cloned()
            .collect();
        // Replicas that move are to serve on their new host before they leave the old one.
        let gains = |it: &Lease| {
            it.allotment
                .as_ref()
                .is_some_and(|own| own.pool.is_spread() && own.share > it.locked.status.desired)
        };
        hosts.sort_by_key(|host| !lease(host).is_some_and(gains));
        let running = |host: &Host| lease(host).and_then(|it| it.locked.status.revision.clone());
        let mut batching = file.strategy.batching.clone();
        if recreates(&picks) {
            // Any host that went alone, or was left behind, would run beside the other revision.
            let tolerance =
                FailureLimits { is_fatal: batching.tolerance.is_fatal, ..Default::default() };
            batching = Batching {
                serial: Vec::new(),
                strategy: BatchStrategy::Linear,
                tolerance,
                ..batching
            };
        }
        let board = Board::new(&batching, hosts.iter().map(|it| (it.clone(), running(it))));
        let Some(revision) = picks.first().map(|pick| pick.revision.clone()) else {
            return Err(lost.into());
        };
        let _bystanders = migration::exclude_others(file, &rollout, &lost, backend).await?;
        let crew = Crew::gather(file, &rollout, vanguard, backend).await?;
        let (shared, own, has_migrated, leaving) = Default::default();
        let crossing = Self {
            file,
            rollout,
            picks,
            revision,
            hosts,
            crew,
            board,
            masks,
            batching,
            new_replicas_stopped: OnceCell::new(),
            shared,
            own,
            has_migrated,
            leaving,
            _bystanders,
        };
        crossing.check(lost).await;
        if crossing.board.has_stopped() {
            crossing.dismiss_untouched().await;
            return Err(crossing.board.error());
        }
        Ok(crossing)
    }

    fn action(&self) -> Action {
        self.rollout.intent.action
    }

    fn lease(&self, seat: Seat) -> &Lease<'a> {
        &self.rollout.leases[seat]
    }

    fn host(&self, seat: Seat) -> &Host {
        self.lease(seat).client.host()
    }

    fn changes(&self, seat: Seat) -> bool {
        self.lease(seat).is_changed_by(&self.picks[seat])
    }

    /// The hosts among these that are leased and have not failed.
    fn seats(&self, hosts: &[Host]) -> Vec<Seat> {
        let seat = |host| self.rollout.leases.iter().position(|lease| lease.client.host() == host);
        hosts.iter().filter(|host| !self.board.has_failed(host)).filter_map(seat).collect()
    }

    fn batches(&self) -> Vec<Batch> {
        batches(&self.batching, self.hosts.len())
    }

    fn tell(&self, event: ProgressEvent) {
        self.rollout.tell(event);
    }

    /// Whether the change was given up, and not only done in part or with a late failure.
    pub fn has_stopped(&self) -> bool {
        self.board.has_stopped()
    }

    pub fn is_live_anywhere(&self) -> bool {
        !self.board.hosts_with(&[Outcome::Changed, Outcome::Unchanged]).is_empty()
    }

    pub async fn run(&self) -> Result<Deployed, Error> {
        self.announce_batches();
        match self.action() {
            Action::Rollback => self.roll_back_to_picks().await,
            _ => self.roll_out().await,
        }
        let outcome = self.conclude();
        if let Err(error) = &outcome {
            self.announce_failure(error).await;
        }
        outcome
    }

    async fn roll_out(&self) {
        self.rollout.tell_of_ended_hold(&self.picks);
        let scope = self.open().await;
        self.cross().await;
        if self.has_stopped() {
            self.retreat().await;
        } else {
            self.after_success().await;
        }
        self.close(scope).await;
    }

    /// Runs `before_deploy`, and leaves the new revision held on all hosts: no traffic moves, so
    /// batches and turns wait for the promotion.
    pub async fn hold(&self) -> Result<Deployed, Error> {
        let scope = self.open().await;
        let held = match self.has_stopped() {
            true => Err(self.rollout.give_up(self.board.error()).await),
            false => self.rollout.hold(&self.picks).await,
        };
        if let Err(error) = &held {
            self.board.halt(error.clone());
            self.after_failure().await;
        }
        self.close(scope).await;
        if self.board.has_trouble() {
            return Err(Error { report: Vec::new(), ..self.board.error() });
        }
        held
    }

    async fn open(&self) -> Option<Scope> {
        let scope = Scope::of_several(self, &self.seats(&self.hosts), None)?;
        if self.action() == Action::Deploy {
            self.or_halt(self.perform(Hook::BeforeDeploy, &scope).await);
        }
        Some(scope)
    }

    async fn close(&self, scope: Option<Scope>) {
        if let Some(scope) = scope {
            self.or_note(self.settle(&scope).await);
        }
    }

    async fn cross(&self) {
        let (batches, mut has_changed) = (self.batches(), false);
        for (at, batch) in batches.iter().enumerate() {
            let seats = self.seats(&self.hosts[batch.hosts.clone()]);
            let changes = seats.iter().any(|seat| self.changes(*seat));
            let pause = self.batching.pause;
            if has_changed && changes && !pause.is_zero() && !self.has_stopped() {
                self.tell(ProgressEvent::Pausing { duration: pause });
                tokio::time::sleep(pause).await;
                self.look_back().await;
            }
            self.check_capacity(batch).await;
            if self.has_stopped() {
                return;
            }
            if batches.len() > 1 {
                let hosts = self.hosts[batch.hosts.clone()].to_vec();
                self.tell(ProgressEvent::Batch { number: at + 1, of: batches.len(), hosts });
            }
            self.batch(at + 1, batch.width, seats).await;
            has_changed |= changes;
        }
    }

    async fn batch(&self, number: usize, width: usize, seats: Vec<Seat>) {
        let Some(scope) = Scope::of_several(self, &seats, Some(number)) else { return };
        self.or_halt(self.perform(Hook::BeforeBatch, &scope).await);
        let waves = match self.batching.strategy {
            BatchStrategy::Linear => vec![seats.clone()],
            BatchStrategy::Free => seats.iter().map(|seat| vec![*seat]).collect(),
        };
        let wave = async |seats: Vec<Seat>| {
            if !self.has_stopped() {
                self.wave(&seats, number).await;
            }
        };
        stream::iter(waves).for_each_concurrent(width, wave).await;

        let live: Vec<_> =
            seats.into_iter().filter(|it| !self.board.has_failed(self.host(*it))).collect();
        if let Some(after) =
            Scope::of_several(self, &live, Some(number)).filter(|_| !self.has_stopped())
        {
            self.or_halt(self.perform(Hook::AfterBatch, &after).await);
            self.or_halt(self.settle(&after).await);
        }
        self.or_halt(self.settle(&scope).await);
    }

    async fn after_success(&self) {
        let seats = self.seats(&self.hosts);
        let Some(scope) = Scope::of_several(self, &seats, None) else { return };
        if self.action() == Action::Restart {
            return self.finish(&seats).await;
        }
        // Such a step may count on the old revision being gone everywhere.
        if !self.board.failed_hosts().is_empty() {
            for step in self.file.strategy.steps.at(Hook::AfterDeploy) {
                self.tell_step(scope.seat, None, &step.name, HookEvent::Postponed);
            }
            return;
        }
        self.or_note(self.perform(Hook::AfterDeploy, &scope).await);
        self.or_note(self.settle(&scope).await);
        self.finish(&seats).await;
    }

    /// A host that misses this only has its steps run once more.
    async fn finish(&self, seats: &[Seat]) {
        if self.has_sequel() && !self.board.has_trouble() {
            let leases = seats.iter().map(|seat| self.lease(*seat));
            join_all(leases.map(|lease| lease.client.ask(Finish { turn: lease.generation() })))
                .await;
        }
    }

    /// Whether any step comes after a commit.
    fn has_sequel(&self) -> bool {
        let steps = &self.file.strategy.steps;
        [Hook::AfterBatch, Hook::AfterDeploy].iter().any(|hook| !steps.at(*hook).is_empty())
    }

    async fn retreat(&self) {
        self.dismiss_untouched().await;
        if self.batching.on_failure == OnFailure::Rollback {
            self.revert().await;
        }
        self.after_failure().await;
    }

    async fn after_failure(&self) {
        let is_there = |seat: &Seat| self.board.outcome(self.host(*seat)) != Outcome::Unknown;
        let seats: Vec<_> = (0..self.picks.len()).filter(is_there).collect();
        if let Some(scope) = Scope::of_several(self, &seats, None).map(Scope::on_the_way_back) {
            self.or_note(self.perform(Hook::OnFailure, &scope).await);
            self.or_note(self.settle(&scope).await);
        }
        if self.has_migrated.get() && !self.has_changed() {
            self.tell_that_the_schema_stays();
        }
    }

    fn conclude(&self) -> Result<Deployed, Error> {
        if !self.board.has_trouble() {
            let (verification, report) = (self.board.verification(), self.board.report());
            return Ok(Deployed { verification, report, ..self.rollout.outcome(&self.picks) });
        }
        let error = self.board.error();
        let live =
            self.board.hosts_with(&[Outcome::Changed, Outcome::Unchanged, Outcome::RollbackFailed]);
        let has_moved =
            !self.board.hosts_with(&[Outcome::Changed, Outcome::RollbackFailed]).is_empty();
        if let Some(mixture) = self.board.mixture(&self.revision) {
            return Err(error.explained(Error::mixed_failure(mixture)));
        }
        if live.len() == self.hosts.len() && (has_moved || !self.has_stopped()) {
            let (revision, failed) = (&self.revision, self.board.failed_hosts());
            return Err(error.explained(if failed.is_empty() {
                Failure::new(
                    Code::LateStepFailed,
                    format!("rev={revision} is live on all hosts, but a step failed"),
                )
            } else {
                Error::mixed_failure(format!(
                    "rev={revision} is on all hosts, but down on {}",
                    listed(failed)
                ))
            }));
        }
        Err(error)
    }
}
