//! `cluster init` and `cluster leave`, which set up the etcd that failover needs.
//!
//! etcd holds nothing but leases, so a member is replaced by forming etcd anew. That works with or
//! without a quorum, and placement is frozen for the few seconds that it takes.

use std::time::Duration;

use cutover_protocol::agent::{Delete, GetOverview, LeavePeers, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::peers::{FailoverCluster, OwnEtcd, Peer, Store};
use cutover_protocol::status::{Action, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, ImageRef, Peering, Placement, RuntimeKind, Selector, Service};
use serde::Serialize;

use super::etcd;
use super::peer_setup::{
    PeerHost, PeerSetup, holds_a_lease, introduce, later, random_name, with_store,
};
use crate::agent_client::AgentClient;
use crate::lease::Lease;
use crate::listed;
use crate::rollout::{Driver, Executor, LeasedService, PreparedRevision};
use crate::{Error, Operator, Partial, SshBackend, Target};

const SIZES: [usize; 2] = [5, 3];
const LEASE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize)]
pub struct ClusterFormed {
    pub hosts: Vec<Host>,
    /// The hosts that run etcd. None do where the file names one.
    pub members: Vec<Host>,
    /// Whether etcd was started, or started anew.
    pub changed: bool,
}

/// Each host once, at the installation that has what can fail over.
fn installations(backend: &SshBackend, runtime: RuntimeKind) -> SshBackend {
    let first = |host: &Host| backend.targets.iter().find(|target| target.host == *host);
    backend.with(
        backend
            .hosts()
            .into_iter()
            .filter_map(first)
            .map(|target| Target { runtime, ..target.clone() })
            .collect(),
    )
}

pub async fn init(
    backend: &SshBackend,
    operator: &Operator,
    files: &[&Service],
    image: Option<ImageRef>,
) -> Result<ClusterFormed, Error> {
    let (hosts, given) = (backend.hosts(), files.iter().find_map(|file| file.etcd.as_ref()));
    if given.is_some() && image.is_some() {
        let failure = Failure::new(Code::Usage, "the file names an etcd, so none is run");
        return Err(failure.hint("leave `--image` out, or remove `etcd`").into());
    }
    let size = SIZES.into_iter().find(|size| *size <= hosts.len());
    if given.is_none() && size.is_none() {
        let message =
            format!("etcd needs 3 hosts to outlast the loss of one, and there are {}", hosts.len());
        return Err(Failure::new(Code::Usage, message)
            .hint("add a host, or name an etcd that exists under `etcd`")
            .into());
    }
    let pooled = files.iter().find(|file| file.placement != Placement::Each);
    let runtime = pooled.map_or(RuntimeKind::Docker, |file| file.template.runtime);
    let clients = installations(backend, runtime).connect(Access::Deploy).await?.whole()?;
    let peering_keys =
        files.iter().map(|file| &file.peering).find(|peering| **peering != Peering::default());
    let seen = introduce(&clients, None).await.whole()?;
    let mut setup = PeerSetup::of(seen, peering_keys.unwrap_or(&Peering::default())).await?;
    let known = setup.cluster_of(&hosts)?;
    let (members, changed) = match given {
        Some(given) => {
            let cluster = with_store(known, Store::Given(given.clone()));
            configure(&mut setup, cluster).await?;
            (Vec::new(), false)
        }
        None => {
            let engines = match runtime {
                RuntimeKind::Docker => None,
                RuntimeKind::Process => Some(
                    installations(backend, RuntimeKind::Docker)
                        .connect(Access::Deploy)
                        .await?
                        .whole()?,
                ),
            };
            let engines = engines.as_deref().unwrap_or(&clients);
            // etcd holds only leases, so one that is formed anew starts empty.
            let backend = &SshBackend { allows_empty: true, ..backend.clone() };
            let etcd_setup =
                EtcdSetup { backend, operator, engines, size: size.unwrap_or_default(), image };
            etcd_setup.run(&mut setup, known).await?
        }
    };
    Partial::of(clients.iter().map(|client| holds_a_lease(client, LEASE_TIMEOUT))).await.whole()?;
    Ok(ClusterFormed { hosts: hosts.into_iter().cloned().collect(), members, changed })
}

async fn configure(setup: &mut PeerSetup<'_>, cluster: FailoverCluster) -> Result<(), Error> {
    let hosts: Vec<_> = setup.peer_hosts.iter().map(|peer_host| peer_host.client.host()).collect();
    setup.admit(&hosts, cluster);
    setup.configure().await?;
    let apart = setup.knock(|_, _| true).await;
    if apart.is_empty() { Ok(()) } else { Err(apart.into()) }
}

struct EtcdSetup<'a> {
    backend: &'a SshBackend,
    operator: &'a Operator,
    /// To the containers of each host.
    engines: &'a [AgentClient],
    size: usize,
    image: Option<ImageRef>,
}

impl EtcdSetup<'_> {
    /// Gives the members, and whether etcd was formed.
    async fn run(
        &self,
        setup: &mut PeerSetup<'_>,
        known: Option<FailoverCluster>,
    ) -> Result<(Vec<Host>, bool), Error> {
        let present = self.lock().await?;
        let old = known.as_ref().and_then(|cluster| match &cluster.store {
            Store::Own(own) => Some(own.clone()),
            Store::Given(_) => None,
        });
        let (unlisted, needed) = cluster_hosts(setup, known.as_ref()).await?;
        let kept = old.clone().filter(|old| self.is_whole(old, setup, &present, &unlisted));
        if kept.is_none() && !unlisted.is_empty() {
            let message =
                format!("etcd must be formed anew, and {} would not hear of it", listed(&unlisted));
            let hint = "name all hosts of the cluster with `--hosts`, or take those out with `cutover cluster leave`";
            return Err(Failure::new(Code::Usage, message).hint(hint).into());
        }
        let etcd = kept.clone().map_or_else(|| self.plan(setup, old), Ok)?;
        let mut cluster = with_store(known, Store::Own(etcd.clone()));
        if !cluster.hosts.iter().all(|host| needed.contains(host)) {
            cluster.hosts.retain(|host| needed.contains(host));
            cluster.changed = later(cluster.changed);
        }
        let is_member =
            |lease: &Lease| etcd.members.iter().any(|member| member.host.is(lease.client.host()));
        let is_stale = |lease: &&Lease| {
            lease.locked.status.is_deployed && !(is_member(lease) && kept.is_some())
        };
        let stale: Vec<_> = present.leases.iter().filter(is_stale).collect();
        if kept.is_none() {
            // So that an image that cannot be had, or a port that is taken, ends no etcd that works.
            self.prepare(&etcd, setup, &present).await?;
        }
        configure(setup, cluster).await?;
        Partial::of(
            stale
                .iter()
                .map(|lease| lease.run(Delete { generation: lease.generation(), volumes: true })),
        )
        .await
        .whole()?;
        if kept.is_none() {
            let (leased, wanted) = self.prepare(&etcd, setup, &self.lock().await?).await?;
            Driver::run_service(Executor::new(&leased, wanted))
                .await
                .map_err(|error| with_ports(error, &etcd))?;
        }
        Ok((etcd.members.into_iter().map(|member| member.host).collect(), kept.is_none()))
    }

    async fn lock(&self) -> Result<LeasedService<'_>, Error> {
        LeasedService::lock(self.engines, etcd::name()?, Action::Start, self.backend, self.operator)
            .await
    }

    /// A member that the command does not name is sound for as long as its host is up.
    fn is_whole(
        &self,
        old: &OwnEtcd,
        setup: &PeerSetup,
        present: &LeasedService,
        unlisted: &[Host],
    ) -> bool {
        let is_sound = |member: &Peer| match setup.find(&member.host) {
            None => unlisted.contains(&member.host.machine()),
            Some(peer_host) => {
                let is_well = |status: &ServiceStatus| {
                    etcd::is_of(status, old) && status.has_sound_replicas()
                };
                let mut own =
                    present.leases.iter().filter(|lease| lease.client.host().is(&member.host));
                etcd::next_port(peer_host.config.address) == member.address
                    && own.any(|lease| is_well(&lease.locked.status))
            }
        };
        old.members.len() >= self.size
            && etcd::image(self.image.as_ref(), Some(&old.image))
                .is_ok_and(|image| image == old.image)
            && old.members.iter().all(is_sound)
    }

    /// Members stay members, so that a host that is down still knows a way in when it returns.
    fn plan(&self, setup: &PeerSetup, old: Option<OwnEtcd>) -> Result<OwnEtcd, Failure> {
        let was_member = |peer_host: &PeerHost| {
            old.iter()
                .flat_map(|etcd| &etcd.members)
                .any(|member| member.host.is(peer_host.client.host()))
        };
        let mut peer_hosts: Vec<_> = setup.peer_hosts.iter().collect();
        peer_hosts.sort_by_key(|peer_host| !was_member(peer_host));
        let member = |peer_host: &&PeerHost| Peer {
            address: etcd::next_port(peer_host.config.address),
            ..peer_host.peer()
        };
        let (image, authority) = old.map(|old| (old.image, old.authority)).unzip();
        Ok(OwnEtcd {
            members: peer_hosts.iter().take(self.size).map(member).collect(),
            image: etcd::image(self.image.as_ref(), image.as_ref())?,
            token: random_name(),
            authority: authority.map_or_else(cutover_net::new_authority, Ok)?,
        })
    }

    async fn prepare<'r>(
        &self,
        etcd: &OwnEtcd,
        setup: &PeerSetup<'_>,
        all: &LeasedService<'r>,
    ) -> Result<(LeasedService<'r>, Vec<PreparedRevision>), Error> {
        let (mut places, mut sources) = (Vec::new(), Vec::new());
        for member in &etcd.members {
            places.extend(all.leases.iter().position(|lease| lease.client.host().is(&member.host)));
            sources.extend(
                setup
                    .find(&member.host)
                    .map(|peer_host| etcd::source(etcd, member.address, &peer_host.info)),
            );
        }
        let leased = all.part(&places);
        let calls = leased
            .leases
            .iter()
            .zip(sources)
            .map(|(lease, source)| leased.prepare_one(lease, source));
        let prepared = Partial::of(calls).await.whole()?;
        Ok((leased, PreparedRevision::all(prepared, &etcd::revision(etcd), 0)))
    }
}

/// The cluster's hosts that are up and that the command does not name; and all that it must go on
/// watching, which leaves out those that are down and that no service lists.
async fn cluster_hosts(
    setup: &PeerSetup<'_>,
    known: Option<&FailoverCluster>,
) -> Result<(Vec<Host>, Vec<Host>), Error> {
    let clients = || setup.peer_hosts.iter().map(|peer_host| peer_host.client);
    let overviews =
        Partial::of(clients().map(|client| client.ask(GetOverview {}))).await.whole()?;
    let view = overviews
        .into_iter()
        .filter_map(|status| status.failover)
        .find(|failover| failover.frozen.is_none());
    let all = known.iter().flat_map(|cluster| &cluster.hosts);
    let is_up = |host: &&Host| view.as_ref().is_some_and(|view| !view.down.contains(host));
    let unlisted: Vec<_> =
        all.filter(is_up).filter(|host| setup.find(host).is_none()).cloned().collect();
    let statuses =
        Partial::of(clients().map(|client| client.ask(Status { selector: Selector::new("*") })));
    let pools = statuses.await.whole()?.into_iter().flatten().filter_map(|status| status.pool);
    let pool_hosts =
        pools.flat_map(|pool| pool.ranked_hosts).map(|pool_host| pool_host.host.machine());
    let needed = pool_hosts
        .chain(clients().map(|client| client.host().machine()))
        .chain(unlisted.clone())
        .collect();
    Ok((unlisted, needed))
}

fn with_ports(mut error: Error, etcd: &OwnEtcd) -> Error {
    let port = etcd.members.first().map_or(0, |member| member.address.port());
    for failed in error.hosts.iter_mut().filter(|failed| failed.failure.code == Code::GateFailed) {
        failed.failure.hint = Some(format!(
            "let the hosts reach each other on TCP ports {port} and {}, and run the command again",
            port.saturating_add(1)
        ));
    }
    error
}

/// What runs stays where it is, until the next deploy assigns the replicas again.
pub async fn leave(backend: &SshBackend, operator: &Operator) -> Result<(), Error> {
    let clients = backend.connect(Access::Change).await?.whole()?;
    Partial::of(clients.iter().map(|client| client.ask(LeavePeers::Cluster))).await.whole()?;
    let engines = SshBackend { claim: None, ..installations(backend, RuntimeKind::Docker) };
    crate::delete(&engines, operator, &Selector::from(&etcd::name()?), true).await.map(drop)
}
