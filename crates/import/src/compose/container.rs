//! Translates how a container is entered, its limits, its labels and the engine's options.

use cutover_spec::container_option_keys;

use super::context::Context;
use super::service::Service;
use super::{http, routes, values};
use crate::Use;
use crate::input::{Node, Text, Value};
use crate::output::{Document, KeyPath, Member, Yaml, to_name};

/// Keys whose value means the same to us. Of two, the later wins.
const LIMITS: [(&str, &str); 6] = [
    ("cpus", "resources.cpus"),
    ("deploy.resources.limits.cpus", "resources.cpus"),
    ("mem_limit", "resources.memory"),
    ("deploy.resources.limits.memory", "resources.memory"),
    ("deploy.resources.limits.pids", "container.pids_limit"),
    ("deploy.resources.reservations.memory", "container.mem_reservation"),
];

/// The keys of `container` that belong to the network, which all containers of a replica share.
pub(super) const NETWORK_KEYS: [&str; 7] =
    ["network_mode", "hostname", "domainname", "extra_hosts", "dns", "dns_search", "dns_opt"];

pub(super) fn translate(
    service: &Service,
    all: &[Service],
    member: &mut Member,
    context: &Context,
) {
    let (node, notes) = (service.node, context.notes);
    entrypoint_and_command(node, member, context);
    let document = &mut member.document;
    let filled = |key| node.setting_at(key, notes).filter(|(value, _)| !value.is_empty());
    document.copy("run_as", filled("user"));
    document.copy("working_dir", filled("working_dir"));
    let is_own = |key: &&str| *key != "labels" && !NETWORK_KEYS.contains(key);
    options(node, container_option_keys().filter(is_own), document, context);
    for (theirs, ours) in LIMITS {
        // To Compose, 0 is no limit.
        document.copy_bare(ours, filled(theirs).filter(|(limit, _)| limit.parse() != Ok(0.0)));
    }
    gpus(node, document, context);
    labels(service, all, document, context);
}

/// `service` is the one whose network the replica has.
pub(super) fn network(service: &Node, document: &mut Document, context: &Context) {
    options(service, NETWORK_KEYS.into_iter(), document, context);
}

fn entrypoint_and_command(service: &Node, member: &mut Member, context: &Context) {
    let read =
        |key| service.get(key).and_then(|node| Some((values::words(node, context)?, &node.place)));
    let (mut entrypoint, mut command) = (read("entrypoint"), read("command"));
    command.take_if(|(words, _)| words.is_empty());
    if let Some((words, place)) = &mut entrypoint {
        // Ours cannot be empty, and an import passes a variable through a shell, which must start both.
        let needs_shell = |words: &[Text]| {
            context.usage == Use::Import && words.iter().any(|word| !word.variables().is_empty())
        };
        let joins = words.is_empty() || needs_shell(words);
        if let Some((more, _)) = command.take_if(|(more, _)| joins || needs_shell(more)) {
            words.extend(more);
        }
        if words.is_empty() {
            let message = "the image's own would run; name the program here, or in `command`";
            context.notes.left_out(place, message);
            entrypoint = None;
        }
    }
    for (key, found) in [("entrypoint", entrypoint), ("command", command)] {
        if let Some((words, place)) = found
            && let Some(value) = values::command(&words, place, member, context)
        {
            member.document.set(key, value, place);
        }
    }
}

/// The keys of our `container` block are Compose's own.
fn options(
    service: &Node,
    keys: impl Iterator<Item = &'static str>,
    document: &mut Document,
    context: &Context,
) {
    for key in keys {
        let Some(node) = service.get(key) else { continue };
        let value = service.peek_value(key);
        match (key, value.as_deref()) {
            (_, Some("")) | ("network_mode", Some("bridge" | "default")) => node.skip(),
            // It could not join that network, and has been refused.
            ("network_mode", Some(mode)) if mode.contains(':') => {}
            _ if matches!(node.value, Value::List(_)) => {
                for item in node.items() {
                    if let Some(value) = values::copy(key, item, context) {
                        document.push(&format!("container.{key}"), value, &item.place);
                    }
                }
            }
            _ => {
                let value = values::copy(key, node, context);
                document.copy(&format!("container.{key}"), value.zip(Some(&node.place)));
            }
        }
    }
}

/// A reservation of GPUs is the long form of `gpus`.
fn gpus(service: &Node, document: &mut Document, context: &Context) {
    if let Some(devices) = service.at("deploy.resources.reservations.devices") {
        document.remove(&KeyPath::default().at("container.gpus"));
        let value = values::copy("gpus", devices, context);
        document.copy("container.gpus", value.zip(Some(&devices.place)));
    }
}

fn labels(service: &Service, all: &[Service], document: &mut Document, context: &Context) {
    let has_own_proxy = all.iter().any(http::reads_labels);
    for (name, node) in &service.labels {
        if has_own_proxy || !routes::is_routing_label(name) {
            let Some(value) = values::copy(name, node, context) else { continue };
            document.set_in("container.labels", name, value, &node.place);
        }
    }
    // Traefik names an unnamed service after its container, and drops a router that two replicas
    // point at different services.
    let has = |prefix| service.labels.iter().any(|(name, _)| name.starts_with(prefix));
    if has_own_proxy && has("traefik.http.routers.") && !has("traefik.http.services.") {
        let name = to_name(&format!("{}-{}", service.name, context.project));
        let label = format!("traefik.http.services.{name}.loadbalancer.passhostheader");
        document.set_in("container.labels", &label, Yaml::bare(true), &service.node.place);
    }
}
