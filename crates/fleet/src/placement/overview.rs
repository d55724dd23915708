//! `host list` and `cluster status`, which show each host's load and the state of etcd.

use cutover_protocol::agent::{GetOverview, ListEtcdMembers, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::pool::{EtcdMember, Overview};
use cutover_protocol::status::Health;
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

async fn overview(client: &AgentClient) -> Result<OnHost<HostOverview>, HostFailure> {
    let (overview, statuses) = tokio::join!(
        client.ask(GetOverview {}),
        client.ask(Status { selector: Selector::new("*") })
    );
    let statuses = statuses?;
    let running = statuses.iter().filter(|status| status.health != Health::Stopped);
    let value = HostOverview {
        overview: overview.ok(),
        services: statuses.len(),
        live: statuses.iter().map(|status| status.live).sum(),
        desired: running.map(|status| status.desired).sum(),
    };
    Ok(OnHost { host: client.host().clone(), value })
}

async fn overviews(clients: &Partial<AgentClient>) -> Partial<OnHost<HostOverview>> {
    let mut found = Partial::of(clients.answers.iter().map(overview)).await;
    found.failures.extend(clients.failures.clone());
    found
}

/// A host where nothing is installed has neither an answer nor a failure.
pub async fn hosts(backend: &SshBackend) -> Result<Partial<OnHost<HostOverview>>, Error> {
    Ok(overviews(&backend.connect(Access::Look).await?).await)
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

pub async fn cluster_status(backend: &SshBackend) -> Result<ClusterReport, Error> {
    let clients = backend.connect(Access::Look).await?;
    let hosts = overviews(&clients).await;
    let views = hosts.answers.iter().filter_map(|answer| {
        Some((&answer.host, answer.value.overview.as_ref()?.failover.as_ref()?))
    });
    let best = views.min_by_key(|(_, view)| view.frozen.is_some());
    let found = best.and_then(|(host, view)| {
        Some((clients.answers.iter().find(|answer| answer.host() == host)?, view))
    });
    let Some((client, view)) = found else {
        let failure = Failure::new(Code::NoCluster, "no host that answers is in a cluster");
        return Err(Error {
            hosts: hosts.failures,
            ..failure.hint("`cutover cluster init` forms one").into()
        });
    };
    let members = client.ask(ListEtcdMembers {}).await?;
    // A host notices a lost quorum only after some seconds, and the members were asked just now.
    let (has_quorum, down) =
        (view.frozen.is_none() && may_have_quorum(&members), view.down.clone());
    Ok(ClusterReport { has_quorum, seen_from: client.host().clone(), members, down, hosts })
}

/// The endpoints of an etcd that cutover does not run need not be all its members.
fn may_have_quorum(members: &[EtcdMember]) -> bool {
    let healthy = members.iter().filter(|member| member.failure.is_none()).count();
    let is_own = members.iter().all(|member| member.host.is_some());
    if is_own { healthy > members.len() / 2 } else { healthy > 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quorum_needs_most_of_the_members_that_cutover_runs() {
        for (host, healthy, expected) in [
            (Some(Host::Local), 1, false),
            (Some(Host::Local), 2, true),
            (None, 0, false),
            (None, 1, true),
        ] {
            let member = |index: u32| EtcdMember {
                endpoint: String::new(),
                host: host.clone(),
                is_leader: false,
                version: None,
                failure: (index >= healthy).then(|| "no answer".to_owned()),
            };
            assert_eq!(may_have_quorum(&[0, 1, 2].map(member)), expected, "{host:?} {healthy}");
        }
    }
}
