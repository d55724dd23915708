//! Refuses members of a group whose names, volumes, hosts, engines, networks or routes conflict.

use std::collections::{HashMap, HashSet};

use super::listing::{Definition, Listing};
use crate::problem::Report;
use crate::{
    Group, Host, Listen, MountSource, NetworkMode, Proxy, RuntimeKind, Service, ServiceName,
};

type Members<'a> = [(&'a Definition, &'a Service)];

/// `services` has one item for each entry of `listing`, which is `None` if it could not be read.
pub(super) fn check(listing: &Listing, services: &[Option<Service>], report: &Report) {
    let members = &with_definitions(listing, services);
    check_volumes(&listing.group, members, report);
    check_tasks(members, report);
    check_hosts(members, report);
    check_clusters(members, report);
    check_engines(members, report);
    check_networks(members, report);
    check_routes(members, report);
    check_tcp_ports(members, report);
}

pub(super) fn check_names(listing: &Listing, names: &[Option<ServiceName>], report: &Report) {
    let members = with_definitions(listing, names);
    for (index, (file, name)) in members.iter().enumerate() {
        let found =
            members[..index].iter().find_map(|(file, other)| Some((file, conflict(name, other)?)));
        if let Some((other, (what, hint))) = found {
            report_pair(other, file, &what, hint, report);
        }
    }
}

/// DNS ignores case, so these names do too.
fn conflict(a: &ServiceName, b: &ServiceName) -> Option<(String, &'static str)> {
    let rename = "change `service` in one of the two";
    if a == b {
        Some((format!("are both `{a}`"), "change `service` or `role` in one of the two"))
    } else if !a.internal().eq_ignore_ascii_case(&b.internal()) {
        None
    } else if a.service != b.service || a.to_string().eq_ignore_ascii_case(&b.to_string()) {
        Some((format!("have names that differ only in case, `{b}` and `{a}`"), rename))
    } else if a.role.is_none() || b.role.is_none() {
        Some((format!("would share the DNS name `{}`", a.internal()), rename))
    } else {
        None
    }
}

fn check_volumes(group: &Group, members: &Members, report: &Report) {
    let mut owners = HashMap::new();
    for (file, accessory) in members.iter().copied().filter(|(_, member)| member.is_accessory()) {
        // A path of the project is shared by all who name it.
        let named = accessory.template.app.mounts.iter().filter(|mount| mount.project.is_none());
        let sources = named.map(|mount| &mount.source);
        for source in sources.filter(|source| !matches!(source, MountSource::Path(_))) {
            let volume = source.on_host(group);
            let owner = *owners.entry(volume.clone()).or_insert(file);
            if !std::ptr::eq(owner, file) {
                let what = format!("both mount the volume `{volume}`");
                report_pair(owner, file, &what, "give each accessory a volume of its own", report);
            }
        }
    }
}

/// A task that writes to a member's volume must do so on every host on which the member has one.
fn check_tasks(members: &Members, report: &Report) {
    let mounts = |service: &Service| -> Vec<_> {
        service.template.containers().flat_map(|container| container.mounts.clone()).collect()
    };
    for (task_file, task) in members.iter().filter(|(_, member)| member.template.kind.is_task()) {
        let mut written = mounts(task);
        written.retain(|mount| !mount.read_only && !mount.is_portable() && !mount.is_temporary());
        for (file, member) in members.iter().filter(|(_, other)| !other.template.kind.is_task()) {
            let is_shared =
                |source: &&MountSource| mounts(member).iter().any(|mount| mount.source == **source);
            let is_left_out = |host: &&Host| {
                task.hosts.iter().all(|own| task.ssh.machine(own) != member.ssh.machine(host))
            };
            if let Some(source) = written.iter().map(|mount| &mount.source).find(is_shared)
                && let Some(host) = member.hosts.iter().find(is_left_out)
            {
                let what = format!(
                    "both mount `{}`, and the task does not run on {host}, which has its own",
                    source.name()
                );
                report_pair(file, task_file, &what, "add that host to the task's `hosts`", report);
            }
        }
    }
}

/// Members share one connection to a host, so its name must lead each to the same machine.
fn check_hosts(members: &Members, report: &Report) {
    let mut first_users = HashMap::new();
    for (file, Service { hosts, ssh, .. }) in members.iter().copied() {
        for host in hosts {
            let (first_file, first) = *first_users.entry(host).or_insert((file, ssh));
            let is_listed = first.listed(host).or(ssh.listed(host)).is_some();
            if is_listed && first.machine(host) != ssh.machine(host) {
                let what = format!("mean different machines by `{host}`");
                report_pair(first_file, file, &what, "give both the same `inventory`", report);
                break;
            }
        }
    }
}

/// One command reaches all members, and their names are those of one namespace.
fn check_clusters(members: &Members, report: &Report) {
    let place = |service: &Service| {
        service.kubernetes.clone().map(|cluster| (cluster.context, cluster.namespace))
    };
    let Some(((first_file, first), rest)) = members.split_first() else { return };
    for (file, _) in rest.iter().filter(|(_, member)| place(member) != place(first)) {
        let hint = "give all members the same `kubernetes`, or all `hosts`";
        report_pair(first_file, file, "are not in one namespace of one cluster", hint, report);
    }
}

/// Members share a network on a host, and a network is one engine's.
fn check_engines(members: &Members, report: &Report) {
    let mut first_choices = HashMap::new();
    for (file, Service { hosts, engine, .. }) in members.iter().copied() {
        let Some(engine) = engine else { continue };
        for host in hosts {
            let (first_file, first) = *first_choices.entry(host).or_insert((file, engine));
            if first != engine {
                let what = format!("ask for {first} and {engine} on `{host}`");
                report_pair(first_file, file, &what, "give both the same `runtime`", report);
                break;
            }
        }
    }
}

/// A network is internal for all of its members, or for none.
fn check_networks(members: &Members, report: &Report) {
    let mut first_choices = HashMap::new();
    for (file, Service { template, .. }) in members.iter().copied() {
        if template.runtime != RuntimeKind::Docker
            || template.app.options.network_mode != NetworkMode::Bridge
        {
            continue;
        }
        let names = &template.networking.names;
        for network in names.networks() {
            let is_internal = names.internal_networks.contains(&network);
            let (first_file, first) =
                *first_choices.entry(network.to_string()).or_insert((file, is_internal));
            if first != is_internal {
                let what = format!("disagree on whether the network `{network}` is internal");
                let hint = "list it in `internal_networks` of both, or of neither";
                report_pair(first_file, file, &what, hint, report);
            }
        }
    }
}

fn check_routes(members: &Members, report: &Report) {
    for (index, (file, service)) in members.iter().enumerate() {
        let mut earlier = members[..index].iter().filter(|(_, other)| other.name != service.name);
        let found = earlier.find_map(|(file, other)| Some((file, shared_route(service, other)?)));
        if let Some((other, route)) = found {
            let hint = "change `proxy.host` or `proxy.path` in one of the two";
            report_pair(other, file, &format!("both claim {route}"), hint, report);
        }
    }
}

fn check_tcp_ports(members: &Members, report: &Report) {
    let proxied = members.iter().filter(|(_, own)| !own.template.networking.tcp_ports.is_empty());
    for (file, service) in proxied {
        let mut others = members.iter().filter(|(_, other)| other.name != service.name);
        let found = others.find_map(|(file, other)| Some((file, shared_port(service, other)?)));
        if let Some((other, port)) = found {
            let hint = "change the host's port in `proxy.tcp`";
            return report_pair(other, file, &format!("both claim {port}"), hint, report);
        }
    }
}

/// A port of one's `proxy.tcp` that the other needs on the same host.
fn shared_port(one: &Service, other: &Service) -> Option<String> {
    let host = one.hosts.iter().find(|host| {
        other.hosts.iter().any(|theirs| one.ssh.machine(host) == other.ssh.machine(theirs))
    })?;
    let taken = other.template.listeners(host);
    let mut wanted = one.template.networking.tcp_ports.iter().map(|port| port.listen);
    let shared =
        wanted.find(|wanted| taken.iter().any(|(taken, _)| taken.collides_with(wanted)))?;
    Some(format!("port {} on {host}", shared.port))
}

/// A name and path that both want on one listener of one host.
fn shared_route(a: &Service, b: &Service) -> Option<String> {
    let (one, other) = (a.template.proxy.as_ref()?, b.template.proxy.as_ref()?);
    let path = Some(&one.rules.path).filter(|path| **path == other.rules.path)?;
    let names: HashSet<_> = other.hosts.iter().collect();
    let name = one.hosts.iter().find(|name| names.contains(name))?;
    let host = a.hosts.iter().find(|host| {
        let listen = |proxy: &Proxy| proxy.listen.unwrap_or(Listen::default_on(host));
        listen(one) == listen(other)
            && b.hosts.iter().any(|other| a.ssh.machine(host) == b.ssh.machine(other))
    })?;
    Some(format!("`{name}{path}` on {host}"))
}

fn with_definitions<'a, T>(
    listing: &'a Listing,
    items: &'a [Option<T>],
) -> Vec<(&'a Definition, &'a T)> {
    let pairs = listing.entries.iter().zip(items);
    pairs.filter_map(|(entry, item)| entry.definition.as_ref().zip(item.as_ref())).collect()
}

fn report_pair(first: &Definition, second: &Definition, what: &str, hint: &str, report: &Report) {
    let message = format!("{} and {} {what}", first.label(), second.label());
    report.error(|| second.place().problem(&message, hint));
}
