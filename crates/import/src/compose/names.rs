//! Translates `networks`, and the names by which the others reach a service.

use indexmap::{IndexMap, IndexSet};

use super::context::Context;
use super::pod::Pod;
use super::routes;
use super::service::Service;
use crate::input::{Node, Place};
use crate::output::{Document, Yaml, to_name};

/// Every name that leads to the service in Compose.
pub(super) fn all_of(service: &Service, all: &[Service]) -> Vec<String> {
    declared(service, all).into_keys().collect()
}

fn declared<'a>(service: &Service<'a>, all: &[Service<'a>]) -> IndexMap<String, &'a Place> {
    let node = service.node;
    let mut names = IndexMap::from([(service.name.to_owned(), &node.place)]);
    let mut nodes = Vec::from_iter(node.get("container_name"));
    for (_, network) in node.entries_of("networks") {
        nodes.extend(network.items_of("aliases"));
    }
    names.extend(nodes.into_iter().filter_map(|name| Some((name.text()?.value(), &name.place))));
    for link in all.iter().flat_map(|other| other.node.items_of("links")) {
        if let Some((name, alias)) =
            link.text().map(|text| text.value()).unwrap_or_default().split_once(':')
            && name == service.name
        {
            names.insert(alias.to_owned(), &link.place);
        }
    }
    // Services often share a `hostname` through an anchor, and then nothing relies on it.
    if let (Some(name), Some(hostname)) = (node.peek_value("hostname"), node.peek("hostname")) {
        let has_it = |other: &Service| {
            let [hostname, container] =
                ["hostname", "container_name"].map(|key| other.node.peek_value(key));
            other.name != service.name
                && [Some(other.name.to_owned()), hostname, container].contains(&Some(name.clone()))
        };
        if !all.iter().any(has_it) {
            names.insert(name, &hostname.place);
        }
    }
    names
}

pub(super) fn is_external(declared: &Node) -> bool {
    declared.peek("external").is_some_and(|node| node.is_map() || node.boolean() == Some(true))
}

fn is_internal(network: &str, context: &Context) -> bool {
    context.declared("networks", network).is_some_and(|declared| declared.is_true("internal"))
}

fn has_no_bridge(service: &Service) -> bool {
    service.node.peek_value("network_mode").is_some_and(|mode| ["host", "none"].contains(&&*mode))
}

/// Whether none of its networks has a way out.
pub(super) fn is_internal_only(service: &Service, context: &Context) -> bool {
    !has_no_bridge(service) && networks(service).iter().all(|name| is_internal(name, context))
}

pub(super) fn translate(
    pod: &Pod,
    pods: &[Pod],
    all: &[Service],
    document: &mut Document,
    context: &Context,
) {
    let service = pod.network;
    let (node, notes) = (service.node, context.notes);
    let mut names = IndexMap::new();
    for own in pod.services() {
        names.extend(declared(own, all));
        for name in ["-", "_"].map(|joint| [&context.project, own.name, "1"].join(joint)) {
            if all.iter().flat_map(Service::settings).any(|text| text.contains(&name)) {
                names.insert(name, &own.node.place);
            }
        }
    }
    if has_no_bridge(service) {
        return;
    }
    let mut seen = IndexSet::from([to_name(pod.main.name).to_lowercase(), String::new()]);
    for (name, place) in names {
        if seen.insert(name.to_lowercase()) {
            document.push("aliases", name, place);
        }
    }

    let place = &node.peek("networks").unwrap_or(node).place;
    for (_, attachment) in node.entries_of("networks") {
        attachment.skip_all(&["priority", "gw_priority"]);
    }
    for name in &networks(service) {
        let Some(declared) = context.declared("networks", name) else {
            if *name != "default" {
                let message = format!(
                    "`{}` is not declared; add it to the top level's `networks`",
                    name.escape_debug()
                );
                notes.left_out(place, message);
            }
            continue;
        };
        // A proxy's network is external so that other projects can join it. This one needs nothing there.
        let is_for_proxy = |other: &Pod| {
            networks(other.network).contains(*name)
                && other.services().into_iter().any(routes::is_asked_for)
        };
        if is_external(declared) && !pods.iter().any(is_for_proxy) {
            let message = "the project gets networks of its own, and cannot join another's; remove \
                           `external`, and reach what is outside by a published port";
            notes.left_out(&declared.place, message);
        }
        if declared
            .peek_value("driver")
            .is_some_and(|name| !["bridge", "overlay"].contains(&&*name))
        {
            let message =
                "only a bridge network can be made; remove its `driver`, and publish ports";
            notes.left_out(&declared.place, message);
        }
    }
    // Where every two services share a network, and each has a way out, networks change nothing.
    let memberships: Vec<_> = pods.iter().map(|other| networks(other.network)).collect();
    let separates =
        memberships.iter().any(|one| memberships.iter().any(|other| one.is_disjoint(other)));
    let confines = pods.iter().any(|other| is_internal_only(other.network, context));
    let mut own = networks(service);
    if separates || confines {
        document.set("networks", Yaml::list(&own), place);
    }
    own.retain(|name| is_internal(name, context));
    if confines && !own.is_empty() {
        document.set("internal_networks", Yaml::list(own), place);
    }
}

fn networks<'a>(service: &Service<'a>) -> IndexSet<&'a str> {
    let entries = service.node.entries_of("networks");
    if entries.is_empty() {
        return ["default"].into();
    }
    entries.into_iter().map(|(name, _)| name).collect()
}
