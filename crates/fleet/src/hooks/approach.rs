//! All that comes before the first batch: reaching and preparing each host, and the checks.

use cutover_plan::rollout::Batch;
use cutover_protocol::agent::{AwaitExec, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::report::{Action, Health};
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;
use futures_util::future::{join, join_all};

use super::{Crossing, Departure, Masks, Outcome, Seat, crew};
use crate::HookEvent;
use crate::release::{Release, Resolved, next_sequence};
use crate::rollout::Rollout;
use crate::{Deployed, Error, HostFailure, Operator, Partial, SshBackend};

/// A deploy whose file has batches or steps. A host that is lost before its turn counts as failed.
pub async fn deploy(
    release: &Release<'_>,
    backend: &SshBackend,
    operator: &Operator,
    holds: bool,
) -> Result<Deployed, Error> {
    let file = release.service;
    let is_strict = holds || file.strategy.batching.tolerance.allows_no_failure();
    let (connected, vanguard) =
        join(backend.connect(Access::Deploy), crew::vanguard(file, backend)).await;
    let (mut connected, vanguard) = (connected?, vanguard?);
    let backend = &backend.excusing(&mut connected, |_| release.may_be_missed(holds)).await;
    let Partial { answers: clients, failures: mut lost } = connected;
    if clients.is_empty() || (is_strict && !lost.is_empty()) {
        return Err(lost.into());
    }
    let mut rollout = Rollout::of_release(&clients, release, backend, operator).await?;
    let lead = release.lead(&rollout, backend).await?;
    let next = next_sequence([&rollout]);
    let picks = if is_strict {
        let resolved = Resolved::default();
        let picks = release.prepare(&rollout, lead.as_ref(), next, &resolved, &backend.sink).await;
        rollout.picked(picks).await?
    } else {
        release.prepare_where_possible(&mut rollout, &mut lost, next, &backend.sink).await
    };
    let change = async {
        let (holds, rollout) = (holds && rollout.replaces(&picks), rollout.clone());
        let masks = Masks::gather(&clients, &[file], &release.secrets()).await;
        let departure = Departure { file, rollout, picks, lost, vanguard, masks };
        let crossing = Crossing::begin(departure, backend).await?;
        if holds { crossing.hold().await } else { crossing.run().await }
    };
    release.among_peers(&rollout, backend, change).await
}

impl Crossing<'_> {
    /// Stops the rollout where it is bound to fail. A rollback goes on past anything.
    pub(super) async fn check(&self, lost: Vec<HostFailure>) {
        let is_rollback = self.action() == Action::Rollback;
        for failure in lost.into_iter().chain(self.crew.failures.clone()) {
            let is_gone = matches!(failure.failure.code, Code::SshUnreachable | Code::LinkLost);
            if is_rollback {
                self.board.note(failure);
            } else if self.hosts.contains(&failure.host) && !self.crew.is_delegate(&failure.host) {
                self.fail(failure, if is_gone { Outcome::Unreachable } else { Outcome::Failed });
            } else {
                self.board.halt(failure.into());
            }
        }
        if self.has_stopped() {
            return;
        }
        let recovered = self.recover().await;
        if is_rollback {
            return self.or_note(recovered);
        }
        self.or_halt(recovered.and(self.check_balancer().await));
        if let Some(first) = self.batches().first() {
            self.check_capacity(first).await;
        }
        if !self.has_stopped() {
            join_all((0..self.picks.len()).map(|seat| self.attach(seat))).await;
        }
    }

    /// Waits for the step that an interrupted run left on a host.
    async fn attach(&self, seat: Seat) {
        let lease = self.lease(seat);
        let Some(step) = &lease.locked.status.running_step else { return };
        let tell = |news| self.tell_step(seat, None, step, news);
        tell(HookEvent::Attached);
        let is_quiet =
            self.file.strategy.steps.all().any(|(_, it)| it.name == *step && it.register.is_some());
        let joined = lease.client.stream(AwaitExec { turn: lease.generation() }, |line| {
            if !is_quiet && let Some(text) = self.masks.output(line.text) {
                tell(HookEvent::Said(text))
            }
        });
        if let Err(failure) = joined.await {
            self.board.halt(self.blame_step(seat, None, step, *failure.failure).into());
        }
    }

    /// Whether it has replicas that serve. A host outside `--limit` is taken to have.
    pub(super) fn is_in_service(&self, host: &Host) -> bool {
        if !self.hosts.contains(host) {
            return true;
        }
        let lease = self.rollout.leases.iter().find(|lease| lease.client.host() == host);
        match self.board.outcome(host) {
            Outcome::Changed | Outcome::Unchanged => !self.board.has_failed(host),
            Outcome::Unknown => false,
            _ => lease.is_some_and(|lease| lease.locked.status.live > 0),
        }
    }

    pub(super) async fn check_capacity(&self, batch: &Batch) {
        if self.file.strategy.batching.min_hosts == 0 {
            return;
        }
        let unused = self.unused_by_balancer().await;
        let serves = |host: &Host| self.is_in_service(host) && !unused.contains(&host);
        let serving = self.file.hosts.iter().filter(|host| serves(host)).count();
        let seats = self.seats(&self.hosts[batch.hosts.clone()]).into_iter();
        let leaving = seats.filter(|seat| self.changes(*seat) && serves(self.host(*seat)));
        let (leaving, least) =
            (leaving.count().min(batch.width), self.file.strategy.batching.min_hosts);
        if leaving > 0 && serving - leaving < least as usize && !self.has_stopped() {
            let message = format!(
                "the next batch would leave {} host(s) in service, and `min_hosts` is {least}",
                serving - leaving
            );
            let hint = "mend the hosts that are down, or deploy to them first with `--limit`";
            self.board.halt(Failure::new(Code::TooFewHosts, message).hint(hint).into());
        }
    }

    /// A pause is for watching the hosts that are done, so one that went down in it has failed.
    pub(super) async fn look_back(&self) {
        let done = self.seats(&self.board.hosts_with(&[Outcome::Changed]));
        let look = async |seat: Seat| {
            let client = self.lease(seat).client;
            let statuses = client.ask(Status { selector: (&self.file.name).into() }).await;
            let failure = match statuses {
                Ok(statuses) if statuses.iter().all(|it| it.health != Health::Down) => return,
                Ok(_) => {
                    client.blame(Failure::new(Code::Degraded, "it went down during the pause"))
                }
                Err(failure) => failure,
            };
            self.fail(failure, if client.is_lost() { Outcome::Unknown } else { Outcome::Changed });
        };
        join_all(done.into_iter().map(look)).await;
    }

    /// Tells the hosts whose turn never came why, for their history.
    pub(super) async fn dismiss_untouched(&self) {
        let reason = format!("not started: {}", self.board.error().summary().message);
        let untouched = self.seats(&self.board.hosts_with(&[Outcome::Untouched]));
        let leases = untouched.into_iter().map(|seat| self.lease(seat));
        join_all(leases.map(|lease| lease.abort(reason.clone()))).await;
    }
}
