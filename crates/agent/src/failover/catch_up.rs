//! Which services this host must fetch from others, and from whom.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::agent::LeaseSubject;
use cutover_protocol::report::Position;
use cutover_spec::ServiceName;
use futures_util::FutureExt;
use tokio::task::JoinHandle;

use super::presence::{ClusterView, Heartbeat, Presence};
use crate::agent::Agent;
use crate::telemetry::events::EventKind;

const RETRY: Duration = Duration::from_secs(15);
const HOLDER: &str = "the agent, which fetches what this host missed,";

#[derive(Default)]
pub struct CatchUp {
    /// Each says whether it went well.
    fetches: BTreeMap<ServiceName, JoinHandle<bool>>,
    /// As a newcomer, what it has asked for with no failure.
    asked: Vec<ServiceName>,
}

impl CatchUp {
    pub fn consider(&mut self, agent: &Arc<Agent>, own: &Presence, view: &ClusterView) {
        for (name, fetch) in self.fetches.extract_if(.., |_, fetch| fetch.is_finished()) {
            self.asked.extend(matches!(fetch.now_or_never(), Some(Ok(true))).then_some(name));
        }
        let is_newcomer = agent.peers.read(|standing| standing.is_newcomer);
        let mut offers = BTreeMap::<_, Vec<(SocketAddr, &Heartbeat)>>::new();
        for peer in view.up.iter().filter(|peer| peer.address != own.address) {
            for (name, word) in &peer.services {
                let had = own.services.get(name);
                let was_missed = word.missed.as_ref().is_some_and(|(hosts, time)| {
                    let missed = Position { sequence: word.missed_sequence, time: *time };
                    hosts.iter().any(|host| own.names.contains(&host.machine()))
                        && missed.is_missed_by(had.and_then(Heartbeat::position))
                });
                if was_missed || (is_newcomer && had.is_none() && !self.asked.contains(name)) {
                    offers.entry(name).or_default().push((peer.address, word));
                }
            }
        }
        for (name, had) in &own.services {
            let mut offered = offers.get(name).into_iter().flatten();
            agent.services.get(name).set_behind(offered.any(|(_, it)| it.revision != had.revision));
        }
        if is_newcomer && offers.is_empty() && view.is_steady {
            agent.peers.write(|standing| standing.is_newcomer = false).ok();
        }
        for (name, mut peers) in offers {
            // Any of the newest, so that one bad peer does not keep it waiting for ever.
            fastrand::shuffle(&mut peers);
            let Some((from, _)) = peers.into_iter().max_by_key(|(_, word)| word.position()) else {
                continue;
            };
            let start = || tokio::spawn(fetch(agent.clone(), name.clone(), from));
            self.fetches.entry(name.clone()).or_insert_with(start);
        }
    }
}

async fn fetch(agent: Arc<Agent>, name: ServiceName, from: SocketAddr) -> bool {
    let Err(failure) = under_lease(&agent, &name, from).await else { return true };
    let message = format!("what this host missed could not be fetched from {from}: {failure}");
    agent.services.events().of(&name).note(EventKind::Cluster, None, message);
    tokio::time::sleep(RETRY).await;
    false
}

async fn under_lease(agent: &Agent, name: &ServiceName, from: SocketAddr) -> Result<(), Failure> {
    let (service, subject) = (agent.services.get(name), LeaseSubject::Service(name.clone()));
    let _lease =
        agent.leases.acquire(&subject, Some(service.clone()), HOLDER, RETRY, &drop).await?;
    service.catch_up(from, &agent.services).await
}
