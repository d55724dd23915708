//! Decides which services this host has missed a change of, and from which host to fetch each.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::agent::LeaseSubject;
use cutover_protocol::status::Position;
use cutover_spec::ServiceName;
use futures_util::FutureExt;
use tokio::task::JoinHandle;

use super::presence::{ClusterView, Heartbeat, Presence};
use super::rebalance::set_behind;
use super::sync;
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
        let is_newcomer = agent.services.deps.peers.read(|record| record.is_newcomer);
        let mut offers = BTreeMap::<_, Vec<(SocketAddr, &Heartbeat)>>::new();
        for peer in view.up.iter().filter(|peer| peer.address != own.address) {
            for (name, heartbeat) in &peer.services {
                let had = own.services.get(name);
                let was_missed = heartbeat.missed.as_ref().is_some_and(|(hosts, time)| {
                    let missed = Position { sequence: heartbeat.missed_sequence, time: *time };
                    hosts.iter().any(|host| own.names.contains(&host.machine()))
                        && missed.is_missed_by(had.and_then(Heartbeat::position))
                });
                if was_missed || (is_newcomer && had.is_none() && !self.asked.contains(name)) {
                    offers.entry(name).or_default().push((peer.address, heartbeat));
                }
            }
        }
        for (name, had) in &own.services {
            let mut offered = offers.get(name).into_iter().flatten();
            set_behind(
                &agent.services.get(name),
                offered.any(|(_, theirs)| theirs.revision != had.revision),
            );
        }
        if is_newcomer
            && offers.is_empty()
            && view.is_steady
            && !agent.services.deps.upgrade.is_open()
        {
            // The heartbeat must not wait for the disk.
            let peers = agent.services.deps.peers.clone();
            tokio::spawn(async move { peers.write(|record| record.is_newcomer = false).await });
        }
        for (name, mut peers) in offers {
            // Any of the newest, so that one bad peer does not keep it waiting for ever.
            fastrand::shuffle(&mut peers);
            let Some((from, _)) =
                peers.into_iter().max_by_key(|(_, heartbeat)| heartbeat.position())
            else {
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
    agent.services.get(&name).events.note(EventKind::Cluster, None, message);
    tokio::time::sleep(RETRY).await;
    false
}

async fn under_lease(agent: &Agent, name: &ServiceName, from: SocketAddr) -> Result<(), Failure> {
    agent.services.deps.upgrade.closed().await;
    let (controller, subject) =
        (agent.services.controller(name), LeaseSubject::Service(name.clone()));
    let service = Some(controller.service.clone());
    let _lease = agent.leases.acquire(&subject, service, HOLDER, RETRY, &drop).await?;
    sync::catch_up(&controller, from, &agent.services).await
}
