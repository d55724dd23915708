//! `host list` and `cluster status`

use cutover_protocol::agent::{GetOverview, ListEtcdMembers, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::pool::{EtcdMember, Overview};
use cutover_protocol::report::Health;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Selector};
use serde::Serialize;

use crate::agent_client::AgentClient;
use crate::{Error, HostFailure, OnHost, Partial, SshBackend};

#[derive(Debug, Serialize)]
pub struct HostOverview {
    /// None from an agent that is too old to give one.
    #[serde(flatten)]
    pub overview: Option<Overview>,
    pub services: usize,
    pub live: u32,
    pub desired: u32,
}

async fn overview(link: &AgentClient) -> Result<OnHost<HostOverview>, HostFailure> {
    let (overview, statuses) =
        tokio::join!(link.ask(GetOverview {}), link.ask(Status { selector: Selector::new("*") }));
    let statuses = statuses?;
    let running = statuses.iter().filter(|it| it.health != Health::Stopped);
    let value = HostOverview {
        overview: overview.ok(),
        services: statuses.len(),
        live: statuses.iter().map(|status| status.live).sum(),
        desired: running.map(|status| status.desired).sum(),
    };
    Ok(OnHost { host: link.host().clone(), value })
}

async fn overviews(links: &Partial<AgentClient>) -> Partial<OnHost<HostOverview>> {
    let mut found = Partial::of(links.answers.iter().map(overview)).await;
    found.failures.extend(links.failures.clone());
    found
}

/// A host where nothing is installed has neither an answer nor a failure.
pub async fn hosts(reach: &SshBackend) -> Result<Partial<OnHost<HostOverview>>, Error> {
    Ok(overviews(&reach.connect(Access::Look).await?).await)
}

#[derive(Debug, Serialize)]
pub struct ClusterReport {
    pub has_quorum: bool,
    /// The host that asked the members.
    pub seen_from: Host,
    pub members: Vec<EtcdMember>,
    /// The hosts of the cluster that hold no lease. Without a quorum, as last known.
    pub down: Vec<Host>,
    #[serde(skip)]
    pub hosts: Partial<OnHost<HostOverview>>,
}

pub async fn cluster_status(reach: &SshBackend) -> Result<ClusterReport, Error> {
    let links = reach.connect(Access::Look).await?;
    let hosts = overviews(&links).await;
    let views = hosts
        .answers
        .iter()
        .filter_map(|it| Some((&it.host, it.value.overview.as_ref()?.failover.as_ref()?)));
    let best = views.min_by_key(|(_, view)| view.frozen.is_some());
    let found = best
        .and_then(|(host, view)| Some((links.answers.iter().find(|it| it.host() == host)?, view)));
    let Some((link, view)) = found else {
        let failure = Failure::new(Code::NoCluster, "no host that answers is in a cluster");
        return Err(Error {
            hosts: hosts.failures,
            ..failure.hint("`cutover cluster init` forms one").into()
        });
    };
    let (has_quorum, down) = (view.frozen.is_none(), view.down.clone());
    let members = link.ask(ListEtcdMembers {}).await?;
    Ok(ClusterReport { has_quorum, seen_from: link.host().clone(), members, down, hosts })
}
