//! Builds the entry by which a group's gateway resolves a service's internal name.

use std::net::IpAddr;

use cutover_protocol::gateway::GatewayEntry;
use cutover_protocol::peers::PeerRoute;
use cutover_spec::RuntimeKind;

use super::remote_endpoints::accessory_address;
use crate::state::{ServiceState, Trigger};

/// The gateway needs it for as long as anything of the service may run, here or on another host.
pub fn listing(state: &ServiceState) -> Option<GatewayEntry> {
    local_listing(state).or_else(|| remote_listing(state))
}

fn local_listing(state: &ServiceState) -> Option<GatewayEntry> {
    let (name, incoming, step) =
        (&state.name, state.incoming(), state.record.jobs.running(Trigger::Step));
    let templates: Vec<_> = (state.live_releases())
        .chain(incoming.as_ref().map(|incoming| incoming.release))
        .chain(step.map(|run| &run.release))
        .map(|release| &release.template)
        .filter(|template| template.runtime == RuntimeKind::Docker)
        .collect();
    let prepared = step.and(state.rollout.pending()).map(|pending| &pending.settings);
    let settings = incoming.map(|new| new.settings).or(prepared).unwrap_or(&state.record.settings);
    let mut names = settings.membership.declared.clone();
    names.insert(name.service.clone());
    let ports = templates.iter().filter_map(|spec| Some(spec.proxy.as_ref()?.port)).collect();
    let address = match accessory_address(state).and_then(|address| address.in_group()) {
        Some(IpAddr::V4(address)) => Some(address),
        _ => None,
    };
    let is_bare = templates.iter().any(|template| template.has_bare_name);
    let environment = templates.first()?.environment.as_ref();
    let alias = environment.map(|environment| name.group.as_declared(Some(environment)));
    name.group.is_named().then_some(GatewayEntry { names, ports, alias, address, is_bare })
}

fn remote_listing(state: &ServiceState) -> Option<GatewayEntry> {
    let remote = state.routing.remote().filter(|remote| !remote.peers.is_empty())?;
    let PeerRoute { ports, alias, is_bare, .. } = remote.peer_route.clone()?;
    let names = [state.name.service.clone()].into();
    Some(GatewayEntry { names, ports, alias, address: None, is_bare })
}
