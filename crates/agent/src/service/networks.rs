//! Puts replicas and gateways back on their networks, and removes the networks that nothing needs.

use std::collections::BTreeSet;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_runtime::{Launch, LaunchKind, Networks};
use cutover_spec::Network;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::{Service, Services};
use crate::routing::listing::listing;
use crate::state::{ServiceState, Trigger};
use crate::telemetry::events::EventKind;

/// The engine's events do the work; this catches what they miss, and what a failed deploy has left.
const INTERVAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

/// It never returns.
pub async fn maintain(services: &Services) {
    let Some(networks) = services.deps.runtime.networks() else {
        return std::future::pending().await;
    };
    let mut disconnections = networks.disconnections();
    loop {
        let repaired = repair(services, networks).await;
        let repaired = repaired.inspect_err(|failure| tracing::warn!("{failure}"));
        remove_unused(services).await;
        let wait = if repaired.is_ok() { INTERVAL } else { RETRY };
        if let Ok(None) = timeout(wait, disconnections.next()).await {
            sleep(RETRY).await;
            disconnections = networks.disconnections();
        }
    }
}

/// One failure keeps nothing else from being repaired.
async fn repair(services: &Services, networks: &dyn Networks) -> Result<(), Failure> {
    let mut outcome = networks.remove_disconnected_gateways().await.map(|removed| {
        for name in removed {
            let message = format!("{name} was disconnected from its network, and is replaced");
            services.deps.events.note(EventKind::Lost, None, message);
        }
    });
    for service in services.all() {
        let launches = running(&service.state());
        for launch in launches {
            outcome = outcome.and(reconnect(&service, &launch).await);
        }
    }
    outcome
}

/// A replica that does not run is reconnected as it starts.
fn running(state: &ServiceState) -> Vec<Launch> {
    let running = state.replicas.iter().filter(|own| !own.is_busy && !own.planned.has_exited());
    running.filter_map(|replica| state.launch_of(replica)).collect()
}

/// Does nothing for a replica that has its networks, or has yet to be created.
pub async fn reconnect(service: &Service, launch: &Launch) -> Result<(), Failure> {
    let (Some(networks), LaunchKind::Replica) = (service.deps.runtime.networks(), launch.kind)
    else {
        return Ok(());
    };
    for network in networks.reconnect(launch).await? {
        let message = format!("it had lost the network {network}, and is connected again");
        service.events.note(EventKind::Lost, Some(&launch.name), message);
        // Its address may be another.
        service.inspect([launch.name.clone()]);
    }
    Ok(())
}

/// What fails here is tried again within a minute.
pub async fn remove_unused(services: &Services) {
    let Some(networks) = services.deps.runtime.networks() else { return };
    let needed = || -> BTreeSet<Network> {
        services.all().iter().flat_map(|service| needed_by(&service.state())).collect()
    };
    networks.remove_unused(&needed).await.unwrap_or_else(|failure| tracing::warn!("{failure}"));
}

/// A rollout is pending before anything is created for it, so its networks count from then on.
fn needed_by(state: &ServiceState) -> Vec<Network> {
    let releases = (state.live_releases())
        .chain(state.rollout.pending().map(|pending| &pending.release))
        .chain(state.record.hold.as_ref().map(|hold| &hold.release))
        .chain(state.record.jobs.running(Trigger::Step).map(|run| &run.release));
    let own = releases.map(|release| release.template.networking.names.clone());
    // A member of other hosts has a gateway here too.
    let listed = listing(state).map(|entry| entry.member(&state.name.service));
    own.chain(listed).flat_map(|names| Network::all_of(&state.name.group, &names)).collect()
}
