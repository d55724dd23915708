//! Routes to a service's replicas on other hosts, and describes how those hosts reach this one's.

use cutover_protocol::peers::{PeerRelay, PeerRoute};
use cutover_protocol::proxy::Route;
use cutover_runtime::Address;
use cutover_spec::{ProxyOptions, RuntimeKind};

use super::route::{QUEUE_TIMEOUT, bare_route};
use crate::service::Service;
use crate::state::{Release, ServiceState};

pub(super) fn accessory_address(state: &ServiceState) -> Option<Address> {
    // Where the record is lost, the route shows it: only an accessory's has ports for other hosts.
    let inherited = state.routing.inherited_route().and_then(|route| route.relay.as_ref());
    if !state.is_accessory() && inherited.is_none_or(|relay| relay.ports.is_empty()) {
        return None;
    }
    let managed = state.replicas.iter().filter(|replica| replica.planned.revision.is_some());
    managed.filter_map(|replica| replica.address).next()
}

/// For an accessory, or a member of a group that runs only on other hosts, so that its name works here.
pub fn remote_route(state: &ServiceState) -> Option<Route> {
    let (remote, address) = (state.routing.remote()?, accessory_address(state));
    let PeerRoute { ports, protocol, options, .. } = remote.peer_route.as_ref()?;
    let ports = ports.iter().filter_map(|port| Some((*port, address?.socket(*port)))).collect();
    let relay =
        PeerRelay { peers: remote.peers.clone(), protocol: *protocol, is_unhealthy: false, ports };
    let (options, relay) = (options.clone(), Some(relay));
    Some(Route { hold: QUEUE_TIMEOUT, options, relay, ..bare_route(&state.name) })
}

/// How other hosts of its group would reach the service, as it is prepared or else as it runs.
pub async fn peer_route(service: &Service) -> Option<PeerRoute> {
    let Release { template, image, .. } = {
        let state = service.state();
        let pending = state.rollout.active().ok().map(|pending| &pending.release);
        pending.or(state.record.current())?.clone()
    };
    let environment = template.environment.as_ref();
    let alias = environment.map(|environment| service.name.group.as_declared(Some(environment)));
    let mut route = PeerRoute { alias, is_bare: template.has_bare_name, ..PeerRoute::default() };
    match (template.runtime, template.proxy, image) {
        (RuntimeKind::Docker, Some(proxy), _) => {
            (route.ports, route.protocol) = ([proxy.port].into(), proxy.protocol);
            // Both are served where the service is.
            route.options = ProxyOptions { access_log: false, metrics: None, ..proxy.options };
        }
        (RuntimeKind::Docker, None, Some(image)) if template.kind.is_accessory() => {
            route.ports.extend(service.deps.runtime.exposed_ports(&image).await);
        }
        _ => return None,
    }
    Some(route)
}
