//! Reads `aliases`, `bare_name`, `networks`, `internal_networks`, `expose` and `proxy.tcp`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::ports;
use crate::invalid::not_a;
use crate::model::host::is_plain_word;
use crate::model::units::{parse_duration, parse_port};
use crate::yaml::Block;
use crate::{
    Check, HealthSpec, Invalid, Listen, MemberNames, NetworkMode, NetworkName, Networking, Port,
    PortMapping, Protocol, PublicPort, RuntimeKind, Service,
};

const MAX_ALIASES: usize = 100;
const MAX_LISTED_PORTS: usize = 1000;

/// Also returns the plain TCP ports of `expose`, which change nothing of a replica.
pub(super) fn read(
    file: &Block,
    has_internal_name: bool,
    runtime: RuntimeKind,
) -> (Networking, BTreeSet<u16>) {
    let (mut exposed, mut mappings) = (BTreeSet::new(), exposed(file));
    for plain in
        mappings.extract_if(.., |port| port.protocol == Protocol::Tcp && !port.changes_port())
    {
        exposed.insert(plain.port);
    }
    let mut names = MemberNames {
        aliases: aliases(file),
        networks: networks(file),
        internal_networks: BTreeSet::new(),
        hides_bare_name: has_internal_name && file.boolean("bare_name") == Some(false),
    };
    names.internal_networks = internal_networks(file, &names);
    for key in used_keys(&names).filter(|_| !has_internal_name) {
        let message = format!("`{key}` is for a container in a group");
        file.refuse(key, &message, "remove it, or list this file in a group.yml");
    }
    let proxy = file.block("proxy").filter(|block| block.boolean("enabled") != Some(false));
    let tcp_ports = proxy.as_ref().map(|block| tcp_ports(block, runtime)).unwrap_or_default();
    let drain_timeout = proxy
        .filter(|block| !super::proxy::serves_http(block))
        .and_then(|block| block.parse("drain_timeout", parse_duration));
    (Networking { names, mappings, tcp_ports, drain_timeout }, exposed)
}

/// The keys that are set, of those that need a network of a group.
fn used_keys(names: &MemberNames) -> impl Iterator<Item = &'static str> {
    let keys = [
        ("aliases", names.aliases.is_empty()),
        ("networks", names.networks.is_empty()),
        ("internal_networks", names.internal_networks.is_empty()),
    ];
    keys.into_iter().filter(|(_, is_empty)| !is_empty).map(|(key, _)| key)
}

/// A service with only `proxy.tcp` is ready when its first port takes a connection.
pub(super) fn with_default_check(
    health: HealthSpec,
    file: &Block,
    networking: &Networking,
) -> HealthSpec {
    let is_disabled =
        file.block("healthcheck").is_some_and(|block| block.boolean("enabled") == Some(false));
    let first = networking.tcp_ports.first().filter(|_| !is_disabled);
    HealthSpec {
        check: health.check.or(first.map(|port| Check::Tcp { port: port.target })),
        ..health
    }
}

/// Call this once the whole file is read.
pub(super) fn check(file: &Block, service: &Service) {
    let template = &service.template;
    let Networking { names, mappings, tcp_ports, .. } = &template.networking;
    let tcp =
        file.get("proxy").and_then(|block| block.child("tcp")).filter(|_| !tcp_ports.is_empty());
    if template.app.options.network_mode != NetworkMode::Bridge {
        for field in used_keys(names).filter_map(|key| file.get(key)).chain(&tcp) {
            let message = format!("{} needs the group's network", field.name());
            field.refuse(&message, "remove it, or `container.network_mode`");
        }
    } else if service.name.group.is_named() && service.kubernetes.is_none() {
        check_resolver(file, service);
    }
    if !names.has_way_out() && !template.ports.is_empty() {
        let message = "no port is published from internal networks, and it is on no other";
        let hint = "remove `ports`, move it to `proxy.tcp`, or add a network that is not internal";
        file.refuse("ports", message, hint);
    }
    if let Some((field, host)) = tcp.zip(service.hosts.first()) {
        let mut others = template.listeners(host);
        others.retain(|(_, key)| *key != "proxy.tcp");
        let is_wanted =
            |taken: &Listen| tcp_ports.iter().any(|port| port.listen.collides_with(taken));
        if let Some((taken, key)) = others.iter().find(|(taken, _)| is_wanted(taken)) {
            let message = format!("host port {} is in both `proxy.tcp` and `{key}`", taken.port);
            field.error(&message, "change one of the two");
        }
    }
    if service.kubernetes.is_none() {
        return;
    }
    if let Some(alias) = names.aliases.iter().find(|alias| alias.contains('_')) {
        let message = format!("Kubernetes takes no name with `_`, such as `{alias}`");
        file.error("aliases", &message, "use `-` in its place");
    }
    let http = template.proxy.as_ref().map(|proxy| proxy.port);
    if let Some(port) =
        http.filter(|port| PortMapping::apply(mappings, *port, Protocol::Tcp) != *port)
    {
        let message =
            format!("on Kubernetes, port {port} of its Service must lead to `proxy.port`");
        file.error("expose", &message, "map another port");
    }
}

/// A member's resolver asks the gateway of each of its networks first.
fn check_resolver(file: &Block, service: &Service) {
    let template = &service.template;
    let options = &template.app.options;
    let option = |key: &str| file.get("container")?.child(key);
    let room = MemberNames::MAX_NETWORKS.saturating_sub(template.networking.names.networks().len());
    if options.dns.len() > room
        && let Some(field) = option("dns")
    {
        let message = format!(
            "a container has three DNS servers at most, and its networks' gateways leave room for {room}"
        );
        field.refuse(&message, "list fewer servers, or fewer `networks`");
    }
    if options.dns_opt.iter().any(|text| text.starts_with("ndots") && text != "ndots:0")
        && let Some(field) = option("dns_opt")
    {
        let message = "in a group `ndots` is always 0, so that no search domain hides a member";
        field.warn(message, "remove it, and write outside names in full");
    }
}

fn aliases(file: &Block) -> BTreeSet<String> {
    let items = file.get("aliases").map(|field| field.items_up_to(MAX_ALIASES, "aliases"));
    items.iter().flatten().filter_map(|item| item.parse(parse_alias)).collect()
}

fn parse_alias(text: &str) -> Result<String, Invalid> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| is_plain_word(label, "") && label.len() <= 63;
    if name.len() > 253 || !name.split('.').all(is_label) || name.parse::<IpAddr>().is_ok() {
        let hint = "write a host name, such as `postgres` or `db.shop.svc`, with no port";
        return Err(not_a("an alias", text, hint));
    }
    Ok(name)
}

fn networks(file: &Block) -> BTreeSet<NetworkName> {
    let Some(field) = file.get("networks") else { return BTreeSet::new() };
    let items = field.items_up_to(MemberNames::MAX_NETWORKS, "networks");
    let names: BTreeSet<_> = items.iter().filter_map(|item| item.parse(str::parse)).collect();
    if names == [NetworkName::default()].into() { BTreeSet::new() } else { names }
}

fn internal_networks(file: &Block, names: &MemberNames) -> BTreeSet<NetworkName> {
    let parse = |text: &str| -> Result<NetworkName, Invalid> {
        let name: NetworkName = text.parse()?;
        if !names.is_on(&name) {
            let hint = "add it to `networks`, or remove it here";
            return Err(not_a("one of its networks", text, hint));
        }
        Ok(name)
    };
    file.items("internal_networks").iter().filter_map(|item| item.parse(parse)).collect()
}

fn exposed(file: &Block) -> Vec<PortMapping> {
    let items = file.get("expose").map(|field| field.items_up_to(MAX_LISTED_PORTS, "ports"));
    let mut mappings = Vec::<PortMapping>::new();
    for item in items.iter().flatten() {
        let Some(new) = item.parse(parse_mapping) else { continue };
        match mappings.iter().find(|old| (old.port, old.protocol) == (new.port, new.protocol)) {
            None => mappings.push(new),
            Some(old) if old.target == new.target => {}
            Some(old) => item.error(
                &format!("port {} leads to both {} and {}", new.port, old.target, new.target),
                "remove one of the two",
            ),
        }
    }
    mappings
}

fn parse_mapping(text: &str) -> Result<PortMapping, Invalid> {
    let (ports, protocol) = match text.strip_suffix("/udp") {
        Some(ports) => (ports, Protocol::Udp),
        None => (text.strip_suffix("/tcp").unwrap_or(text), Protocol::Tcp),
    };
    let (port, target) = ports.split_once(':').unwrap_or((ports, ports));
    if target.contains([':', '/']) || ports.contains('-') {
        let hint =
            "write PORT[:TARGET_PORT][/udp], as in \"80:8080\"; `ports` publishes on the host";
        return Err(not_a("a port to expose", text, hint));
    }
    Ok(PortMapping { port: parse_port(port)?, target: parse_port(target)?, protocol })
}

fn tcp_ports(proxy: &Block, runtime: RuntimeKind) -> Vec<PublicPort> {
    let Some(field) = proxy.get("tcp") else { return Vec::new() };
    let mut taken = Vec::<Port>::new();
    for item in field.items_up_to(MAX_LISTED_PORTS, "ports") {
        let Some(port) = item.parse(parse_tcp_port) else { continue };
        if taken.iter().any(|other| other.collides_with(&port)) {
            item.error("this port of the host is listed twice", "remove one of the two");
        }
        taken.push(port);
    }
    if runtime == RuntimeKind::Process && !taken.is_empty() {
        field.refuse("`proxy.tcp` is for a container", "name an `image`, or remove it");
    }
    let public = |port: &Port| {
        let listen = Listen { address: Some(port.address), port: port.host? };
        Some(PublicPort { listen, target: port.container })
    };
    taken.iter().filter_map(public).collect()
}

fn parse_tcp_port(text: &str) -> Result<Port, Invalid> {
    let port = ports::parse(text)?;
    if port.protocol == Protocol::Udp {
        return Err(Invalid::new("the proxy passes on no UDP", "publish that port in `ports`"));
    }
    if port.host.is_none() {
        let hint = "write [ADDRESS:]HOST_PORT:PORT, as in \"0.0.0.0:5672:5672\"";
        return Err(not_a("a port for the proxy", text, hint));
    }
    Ok(port)
}
