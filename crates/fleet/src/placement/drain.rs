//! `host drain` and `host resume`: a change of shares for every spread service of a host.

use std::time::Duration;

use cutover_protocol::agent::{Commit, Drain, FailReadiness, Finish, PrepareSource, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::report::{Action, Health, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Selector, Service, ServiceName};
use futures_util::future::{join_all, try_join_all};
use serde::Serialize;

use super::gathering::{introduce, knock};
use super::placing::Order;
use crate::agent_client::AgentClient;
use crate::lock::Lease;
use crate::rollout::{PreparedRevision, Rollout};
use crate::{Deployed, Error, HostFailure, Operator, Partial, ProgressEvent, SshBackend, Target};

#[derive(Debug, Default, Serialize)]
pub struct Moved {
    pub services: Vec<Deployed>,
    /// What is not spread, and so goes on running there.
    pub staying: Vec<ServiceName>,
}

/// `reach` has the logins of the hosts that a file knows. `files` tell how long a balancer needs.
pub async fn drain(
    backend: &SshBackend,
    files: &[&Service],
    operator: &Operator,
    host: &Host,
    is_drained: bool,
) -> Result<Moved, Error> {
    let targets = backend.targets.iter().filter(|target| target.host == *host).cloned().collect();
    let clients = backend.with(targets).connect(Access::Change).await?.whole()?;
    if clients.is_empty() {
        let failure = Failure::new(Code::NotDeployed, "nothing of cutover's is on it");
        return Err(HostFailure::new(host, failure.hint("deploy to it first")).into());
    }
    let mut moved = Moved::default();
    for client in clients {
        let statuses = client.ask(Status { selector: Selector::new("*") }).await?;
        let (spread, staying): (Vec<_>, Vec<_>) =
            statuses.into_iter().partition(|it| it.spread().is_some());
        moved.staying.extend(staying.into_iter().filter(|it| it.is_deployed).map(|it| it.service));
        let shift = Shift { host, is_drained, operator, files };
        moved.services.extend(shift.run(client, &spread, backend).await?);
    }
    Ok(moved)
}

struct Shift<'a> {
    host: &'a Host,
    is_drained: bool,
    operator: &'a Operator,
    files: &'a [&'a Service],
}

/// The service's other hosts.
fn others(status: &ServiceStatus) -> impl Iterator<Item = &Host> {
    let seats = status
        .pool
        .iter()
        .flat_map(|pool| pool.seats.iter().zip(0..).filter(|(_, at)| *at != pool.own));
    seats.map(|(seat, _)| &seat.host)
}

impl Shift<'_> {
    async fn run(
        &self,
        own: AgentClient,
        spread: &[ServiceStatus],
        backend: &SshBackend,
    ) -> Result<Vec<Deployed>, Error> {
        let mut targets: Vec<Target> = Vec::new();
        for host in spread.iter().flat_map(others) {
            let listed = backend
                .targets
                .iter()
                .find(|it| it.host.is(host) && it.runtime == own.target.runtime);
            let target = listed
                .cloned()
                .unwrap_or_else(|| Target { host: host.clone(), ..own.target.clone() });
            targets.extend(targets.iter().all(|it| !it.host.is(host)).then_some(target));
        }
        let (backend, clients) =
            backend.with(targets).connect_excusing(Access::Change, |_| true).await?;
        if self.is_drained {
            self.check_the_way(&own, &clients).await?;
        }
        let action = if self.is_drained { Action::Drain } else { Action::Resume };
        let mut rollouts = Vec::new();
        for status in spread {
            let theirs =
                clients.iter().filter(|client| others(status).any(|it| it.is(client.host())));
            let all = theirs.chain([&own]);
            let mut rollout =
                Rollout::begin(all, status.service.clone(), action, &backend, self.operator)
                    .await?;
            rollout.current()?;
            rollout
                .place(Order::Drain { host: self.host, is_drained: self.is_drained }, &backend)?;
            rollouts.push(rollout);
        }
        match self.start_elsewhere(&own, &rollouts).await {
            Ok(picks) => {
                try_join_all(rollouts.iter().zip(&picks).map(|(it, picks)| self.commit(it, picks)))
                    .await
            }
            Err(cause) => {
                let unsure = join_all(rollouts.iter().map(|rollout| rollout.abort(&cause))).await;
                Err(cause.unless_unsure(unsure.concat()))
            }
        }
    }

    /// Requests that still come to the host will be passed on.
    async fn check_the_way(&self, own: &AgentClient, others: &[AgentClient]) -> Result<(), Error> {
        let seen = introduce([own], None).await.whole()?;
        let entries = seen
            .iter()
            .filter_map(|(_, it)| it.papers.as_ref())
            .flat_map(|it| it.directory.values());
        let known = |client: &AgentClient| {
            entries.clone().flat_map(|it| &it.peers).find(|it| it.host.is(client.host())).cloned()
        };
        Ok(knock(own, others.iter().filter_map(known).collect()).await?)
    }

    /// Up to the commit. Nothing has stopped when it ends.
    async fn start_elsewhere(
        &self,
        own: &AgentClient,
        rollouts: &[Rollout<'_>],
    ) -> Result<Vec<Vec<PreparedRevision>>, Error> {
        let start = async |rollout: &Rollout<'_>| {
            let is_stopped = |it: &ServiceStatus| it.health == Health::Stopped && it.counts().0 > 0;
            let source = |lease: &Lease| PrepareSource::Switched {
                is_stopped: is_stopped(&lease.locked.status),
            };
            let picks = rollout.pick_current(rollout.prepare(source).await?)?;
            rollout.go_live(&picks).await.map(|_| picks)
        };
        let picks = try_join_all(rollouts.iter().map(start)).await?;
        let leaving = rollouts.iter().filter_map(|it| it.leases.last());
        let leaving: Vec<_> =
            leaving.filter(|it| self.is_drained && it.locked.status.desired > 0).collect();
        let withdraw = |lease: &&Lease| {
            own.ask(FailReadiness { turn: lease.generation(), is_withdrawn: true })
        };
        try_join_all(leaving.iter().map(withdraw)).await?;
        let probe = |lease: &&Lease| {
            let file = self.files.iter().find(|file| file.name == lease.locked.status.service)?;
            Some(file.strategy.balancer.probe?.before)
        };
        if !leaving.is_empty() {
            let wait = leaving.iter().filter_map(probe).max().unwrap_or(Duration::ZERO);
            (own.sink)(ProgressEvent::Withdrawn { host: self.host.clone(), wait });
            tokio::time::sleep(wait).await;
        }
        own.ask(Drain { is_drained: self.is_drained }).await?;
        Ok(picks)
    }

    /// The hosts that gain come first, so that a command that is cut short leaves too many, not too few.
    async fn commit(
        &self,
        rollout: &Rollout<'_>,
        picks: &[PreparedRevision],
    ) -> Result<Deployed, Error> {
        let shrinks =
            |at: &usize| picks[*at].prepared.replicas < rollout.leases[*at].locked.status.desired;
        let (losing, gaining): (Vec<_>, Vec<_>) = (0..picks.len()).partition(shrinks);
        for (places, has_sequel) in [(gaining, false), (losing, true)] {
            let commit = async |at: usize| {
                let lease = &rollout.leases[at];
                // As for steps, it then answers only once the replicas have gone.
                lease.run(Commit { turn: lease.generation(), has_sequel }).await?;
                if has_sequel && !lease.locked.status.is_unfinished {
                    lease.client.ask(Finish { turn: lease.generation() }).await?;
                }
                Ok(())
            };
            let failures = Partial::of(places.into_iter().map(commit)).await.failures;
            if !failures.is_empty() {
                return Err(Error::mixed(
                    format!("the move of {} is not confirmed", rollout.service),
                    failures,
                ));
            }
        }
        Ok(rollout.outcome(picks))
    }
}
