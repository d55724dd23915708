//! Reports the keys that were not translated, except those that change nothing for the app.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::context::{Context, Services};
use super::kind::ServiceKind;
use crate::input::{Node, Value};

/// Keys of a service that only say how Compose or a builder goes about its own work.
#[rustfmt::skip]
const HARMLESS: [&str; 25] = [
    "annotations", "attach", "cpu_shares", "develop", "mem_reservation", "stdin_open", "tty",
    "build.cache_from", "build.cache_to", "build.labels", "build.no_cache", "build.pull",
    "build.tags", "build.platforms", "deploy.labels", "deploy.placement",
    "deploy.resources.reservations.cpus", "deploy.resources.reservations.memory",
    "deploy.restart_policy.delay", "deploy.restart_policy.max_attempts",
    "deploy.restart_policy.window", "deploy.rollback_config", "deploy.update_config", "platform",
    "pull_policy",
];

/// Keys that need no translation when they are `false`.
const SWITCHES: [&str; 4] = ["init", "oom_kill_disable", "privileged", "read_only"];

const ONE_NAME: &str = "a member has only its service's name; use that name, and remove this";

#[rustfmt::skip]
const REASONS: &[(&[&str], &str)] = &[
    (&["hostname", "links"], ONE_NAME),
    (
        &["network_mode", "ipv4_address", "ipv6_address", "external", "internal"],
        "all members of a group share its one network; remove it, if the app can do without",
    ),
    (&["labels"], "no other proxy routes by labels; write the route under `proxy`"),
    (&["configs"], "it is not sent to the hosts; mount it with `{path: PATH, content: {file: FILE}}`"),
    (&["include"], "those files are not read; name them all in one import"),
];

pub(super) fn list(services: &Services, kinds: &IndexMap<&str, ServiceKind>, context: &Context) {
    let (root, notes) = (context.root, context.notes);
    for (name, service) in services {
        service.skip_all(&HARMLESS);
        for switch in SWITCHES {
            service.skip_if(switch, "false");
        }
        if service.peek_value("deploy.mode").as_deref() == Some("replicated") {
            service.skip_all(&["deploy.mode"]);
        }
        if let Some(labels) = service.peek("labels").filter(|labels| !has_route(labels)) {
            labels.skip();
        }
        if let Some(logging) = service.peek("logging") {
            logging.skip();
            if logging
                .peek_value("driver")
                .is_some_and(|name| name != "json-file" && name != "local")
            {
                notes.to_check(&logging.place, "the engine's own log driver is used in its place");
            }
        }
        skip_unused_names(name, services, matches!(kinds[name], ServiceKind::Accessory), context);
    }
    networks(services, context);
    // What a service uses of these has been read or listed there.
    root.skip_all(&["secrets", "configs"]);
    for (name, volume) in root.entries_of("volumes") {
        let mounts_it = |service: &&Node| {
            let is_it = |text: &str| text.split(':').next() == Some(name);
            service.peek("volumes").is_some_and(|volumes| volumes.has_text(&is_it))
        };
        if services.values().any(mounts_it) {
            volume.skip_all(&["labels"]);
        } else {
            volume.skip();
        }
    }
    root.list_unread(notes, REASONS);
}

/// Whether a proxy that watches the engine would route by these labels.
fn has_route(labels: &Node) -> bool {
    let is_route = |label: &str| label.starts_with("traefik.") || label.starts_with("caddy");
    match &labels.value {
        Value::Map(entries) => entries.keys().any(|key| is_route(key)),
        _ => labels.has_text(&is_route),
    }
}

/// Another name for a service matters only where some setting uses it.
fn skip_unused_names(name: &str, services: &Services, is_accessory: bool, context: &Context) {
    let service = services[name];
    let is_used = |other: &str| {
        let is_apart = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
        let scheme = format!("{other}://");
        let names_it =
            |text: &str| text.replace(&scheme, "//").split(is_apart).any(|word| word == other);
        let keys = ["command", "entrypoint", "healthcheck"];
        let mut settings = services.values().flat_map(|node| keys.map(|key| node.peek(key)));
        let mut variables =
            context.environments.values().flat_map(|environment| &environment.values);
        other != name
            && (settings.any(|node| node.is_some_and(|node| node.has_text(&names_it)))
                || variables.any(|(text, _)| names_it(&text.value())))
    };
    let mut names = Vec::from_iter(service.peek("container_name"));
    // A store such as RabbitMQ files its data under its host name.
    names.extend(service.peek("hostname").filter(|_| !is_accessory));
    for (_, network) in service.entries_of("networks") {
        names.extend(network.get("aliases"));
    }
    for node in names {
        if node.has_text(&is_used) {
            node.leave_out(context.notes, ONE_NAME);
        } else {
            node.skip();
        }
    }
    let has_alias = |link: &str| link.split_once(':').is_some_and(|(name, alias)| name != alias);
    if let Some(links) = service.peek("links").filter(|links| !links.has_text(&has_alias)) {
        links.skip();
    }
}

/// A group has one network, which does the work of any number of plain ones.
fn networks(services: &Services, context: &Context) {
    let mut memberships = BTreeSet::new();
    for service in services.values() {
        let mut names = BTreeSet::new();
        if service.peek("networks").is_some_and(Node::is_map) {
            names.extend(service.entries_of("networks").iter().map(|(name, _)| name.to_string()));
        } else {
            let items = service.items_of("networks");
            names.extend(items.iter().filter_map(|item| item.setting(context.notes)));
        }
        names.remove("default");
        memberships.insert(names);
    }
    let Some(declared) = context.root.get("networks") else { return };
    for (_, network) in declared.entries() {
        network.skip_all(&["attachable", "driver", "driver_opts", "ipam", "labels", "name"]);
        network.skip_if("external", "false");
        network.skip_if("internal", "false");
    }
    if memberships.len() > 1 {
        let message = "a group has one network, so every member can reach every other";
        context.notes.to_check(&declared.place, message);
    }
}
