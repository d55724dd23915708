//! Telling the hosts of a deploy where its services, and the rest of their group, are to be found.
//!
//! It comes after Prepare, when an accessory's ports are known, and before anything starts. Until the
//! commit it only adds hosts, so nothing need be undone: one that is asked for what it lacks says so.

use std::time::Duration;

use cutover_protocol::Code;
use cutover_protocol::agent::{LeavePeers, RaiseSequence};
use cutover_protocol::bridge::Access;
use cutover_spec::{Host, Peering, Placement, RuntimeKind, Service, ServiceName};
use futures_util::future::join_all;

use super::absence::down;
use super::directory;
use super::gathering::{Gathering, Guest, holds_a_lease, introduce, with_given};
use crate::agent_client::AgentClient;
use crate::rollout::LeasedService;
use crate::{Error, HostFailure, Partial, ProgressEvent, SshBackend, Target};

/// How long a host that joins a cluster has to get its lease, before the deploy warns.
const JOINING: Duration = Duration::from_secs(5);

/// A file, and its change.
pub type Party<'a> = (&'a Service, &'a LeasedService<'a>);

fn fails_over((file, leased): &Party) -> bool {
    let is_clustered = file.etcd.is_some() || leased.before().any(|it| it.failover.is_some());
    file.placement != Placement::Each && is_clustered
}

/// Whether the deploy fails where its hosts cannot reach each other. A group's members may well do
/// without, through published ports.
fn insists(party: &Party) -> bool {
    party.0.reason_for_peers().is_some() || fails_over(party)
}

fn joins(party: &Party) -> bool {
    party.0.has_peers() || fails_over(party)
}

pub struct Joined<'a> {
    parties: Vec<Party<'a>>,
    backend: &'a SshBackend,
    /// Some entry still names a host that its file has dropped.
    has_leftovers: bool,
}

impl<'a> Joined<'a> {
    pub async fn new(parties: Vec<Party<'a>>, backend: &'a SshBackend) -> Result<Self, Error> {
        let mut joined = Self { parties, backend, has_leftovers: false };
        for own in joined.by_installation() {
            match join(&own, backend, Leftovers::Keep).await {
                Ok(has_leftovers) => joined.has_leftovers |= has_leftovers,
                Err(error) if own.iter().any(insists) => return Err(error),
                Err(error) if error.summary().code == Code::VolumeMismatch => return Err(error),
                Err(error) => error.hosts.into_iter().for_each(|it| warn(backend, it)),
            }
        }
        Ok(joined)
    }

    fn by_installation(&self) -> [Vec<Party<'a>>; 2] {
        [RuntimeKind::Docker, RuntimeKind::Process].map(|runtime| {
            let own = self.parties.iter().filter(|party| party.0.template.runtime == runtime);
            own.copied().filter(joins).collect()
        })
    }

    /// After the commit: takes away what only the earlier placement needed.
    pub async fn settle(self) {
        for own in self.by_installation().iter().filter(|_| self.has_leftovers) {
            let failures = join(own, self.backend, Leftovers::Drop).await.err().map(|it| it.hosts);
            failures.into_iter().flatten().for_each(|it| warn(self.backend, it));
        }
        // Only all of a group's files, with their own hosts, tell that it needs no peers.
        let is_sure = |(file, leased): &&Party| {
            let has_all = file.membership.declared.len() <= self.parties.len();
            (has_all || file.peering.is_wanted == Some(false))
                && !self.backend.overrides_hosts
                && leased.leases.len() == file.hosts.len()
        };
        let parting = self.parties.iter().filter(|party| !joins(party)).filter(is_sure);
        let leases =
            parting.flat_map(|(_, leased)| &leased.leases).filter(|it| it.locked.status.has_peers);
        join_all(
            leases.map(|lease| lease.client.ask(LeavePeers::Service(lease.generation().service))),
        )
        .await;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leftovers {
    Keep,
    Drop,
}

fn warn(backend: &SshBackend, HostFailure { host, failure }: HostFailure) {
    (backend.sink)(ProgressEvent::Apart { host, failure: *failure });
}

/// Says whether there are leftovers.
async fn join(
    parties: &[Party<'_>],
    backend: &SshBackend,
    leftovers: Leftovers,
) -> Result<bool, Error> {
    let Some((first, _)) = parties.first() else { return Ok(false) };
    let mut clients: Vec<&AgentClient> = Vec::new();
    for lease in parties.iter().flat_map(|(_, leased)| &leased.leases) {
        clients.extend(
            clients.iter().all(|it| !it.host().is(lease.client.host())).then_some(lease.client),
        );
    }
    let others = backend.with(bystanders(parties, backend)).connect(Access::Change).await?;
    let group = Some(&first.name.group);
    let (own, more) = tokio::join!(introduce(clients, group), introduce(&others.answers, group));
    let Partial { answers: mut more, failures } = more;
    others.failures.iter().cloned().chain(failures).for_each(|it| warn(backend, it));
    let is_concerned = |name: &ServiceName| {
        parties.iter().any(|(file, _)| {
            file.name == *name || file.group_members.iter().any(|it| it.name == *name)
        })
    };
    more.retain(|(_, seen)| seen.members.keys().any(is_concerned));
    // The next change to a member of theirs must count as later than this one.
    let sequence = parties.iter().map(|(_, leased)| leased.intent.sequence).max().unwrap_or(0);
    let behind =
        more.iter().filter(|(_, seen)| seen.last_sequence.is_some_and(|last| last < sequence));
    let raise = || RaiseSequence { group: first.name.group.clone(), sequence };
    join_all(behind.map(|(client, _)| client.ask(raise()))).await;

    let files = || parties.iter().map(|(file, _)| file);
    let peering = Peering {
        is_wanted: None,
        port: files().find_map(|file| file.peering.port),
        network: files().find_map(|file| file.peering.network),
    };
    let mut gathering = Gathering::of([own.whole()?, more].concat(), &peering).await?;
    super::data_left_behind::check_one_copy(first, &gathering.guests)?;
    let own: Vec<_> = files().copied().collect();
    let has_leftovers =
        directory::fill(&mut gathering, &own, leftovers == Leftovers::Keep, &backend.sink);
    let pooled = || parties.iter().filter(|party| fails_over(party)).map(|(file, _)| file);
    let hosts: Vec<_> = pooled().flat_map(|file| &file.hosts).collect();
    let etcd = pooled().find_map(|file| file.etcd.as_ref());
    if let Some(cluster) = with_given(gathering.cluster_of(&hosts)?, etcd) {
        gathering.admit(&hosts, cluster);
    }
    let is_new = |guest: &Guest| {
        guest.introduction.papers.as_ref().and_then(|it| it.cluster.as_ref()).map(|it| &it.store)
            != guest.news.cluster.as_ref().map(|it| &it.store)
    };
    let members = gathering.guests.iter().filter(|guest| guest.news.cluster.is_some());
    let members: Vec<_> =
        members.map(|it| (it.client, if is_new(it) { JOINING } else { Duration::ZERO })).collect();
    gathering.enrol().await?;
    let leases =
        Partial::of(members.into_iter().map(|(client, wait)| holds_a_lease(client, wait))).await;
    for HostFailure { host, failure } in leases.failures {
        (backend.sink)(ProgressEvent::Frozen { host, why: failure.details.join("; ") });
    }

    let is_vital = |from: &Guest, to: &Guest| {
        let has =
            |file: &Service, guest: &Guest| file.hosts.iter().any(|it| it.is(guest.client.host()));
        parties.iter().any(|party| insists(party) && has(party.0, from) && has(party.0, to))
    };
    let is_useful = |from: &Guest, to: &Guest| {
        let mut peers = from.news.directory.values().flat_map(|it| &it.peers);
        !is_vital(from, to) && peers.any(|peer| peer.address == to.news.address)
    };
    let (vital, useful) = tokio::join!(gathering.knock(is_vital), gathering.knock(is_useful));
    useful.into_iter().for_each(|it| warn(backend, it));
    if vital.is_empty() { Ok(has_leftovers) } else { Err(vital.into()) }
}

/// The hosts outside the command that must hear of it. They are neither upgraded nor locked.
fn bystanders(parties: &[Party], backend: &SshBackend) -> Vec<Target> {
    let statuses = parties.iter().flat_map(|(_, leased)| leased.before());
    let mut known = down(statuses.map(|status| &status.failover));
    known.extend(backend.hosts().into_iter().chain(&backend.absent).map(Host::machine));
    let mut targets = Vec::new();
    for (file, _) in parties {
        let group_members = file.group_members.iter().map(|it| (&it.hosts, &it.ssh, it.engine));
        for (hosts, ssh, engine) in group_members.chain([(&file.hosts, &file.ssh, file.engine)]) {
            for host in hosts {
                if !known.contains(&host.machine()) {
                    known.push(host.machine());
                    let (host, ssh, runtime) = (host.clone(), ssh.clone(), file.template.runtime);
                    targets.push(Target { host, ssh, runtime, engine, lowest_port: None });
                }
            }
        }
    }
    targets
}
