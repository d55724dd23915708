//! Translates `ports`: the first web port goes behind the proxy, and the others are published.

use std::collections::HashSet;

use cutover_spec::{Host, MAX_PORTS};

use super::context::Context;
use super::kind::ServiceKind;
use crate::input::{Node, Place, Value};
use crate::notes::Notes;
use crate::output::{Member, Yaml};

/// Ports of a container on which no plain HTTP is expected.
#[rustfmt::skip]
const NOT_WEB: [u16; 22] = [
    21, 22, 25, 53, 143, 443, 465, 587, 993, 1025, 1883, 2222, 3306, 5005, 5432, 5672, 5678, 6379,
    8443, 9229, 27017, 50051,
];
const MAX_RANGE: usize = 100;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Port {
    address: Option<String>,
    published: Option<u16>,
    target: u16,
    protocol: String,
}

impl Port {
    fn is_web(&self) -> bool {
        self.protocol == "tcp" && self.published.is_some() && !NOT_WEB.contains(&self.target)
    }
}

pub(super) fn has_web_port(service: &Node) -> bool {
    let Some(Node { value: Value::List(items), .. }) = service.peek("ports") else { return false };
    items.iter().filter_map(|item| parse(&short_form(item)?)).flatten().any(|port| port.is_web())
}

fn short_form(item: &Node) -> Option<String> {
    if let Value::Text(text) = &item.value {
        return Some(text.value());
    }
    let [address, published] =
        ["host_ip", "published"].map(|key| item.peek_value(key).unwrap_or_default());
    let protocol = item.peek_value("protocol").unwrap_or("tcp".to_owned());
    Some(format!("{address}:{published}:{}/{protocol}", item.peek_value("target")?))
}

fn parse(text: &str) -> Option<Vec<Port>> {
    let (rest, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
            .filter(|range| (1..=MAX_RANGE).contains(&range.len()))
    };
    let mut parts = rest.rsplitn(3, ':');
    let targets = range(parts.next()?)?;
    let mut published = match parts.next().filter(|port| !port.is_empty() && *port != "0") {
        Some(text) => Some(range(text).filter(|range| range.len() == targets.len())?),
        None => None,
    };
    let address = parts.next().filter(|address| !address.is_empty()).map(|address| {
        let is_bare_v6 = address.contains(':') && !address.starts_with('[');
        if is_bare_v6 { format!("[{address}]") } else { address.to_owned() }
    });
    let port = |target| Port {
        address: address.clone(),
        published: published.as_mut().and_then(Iterator::next),
        target,
        protocol: protocol.to_lowercase(),
    };
    Some(targets.map(port).collect())
}

fn read<'a>(service: &'a Node, notes: &Notes) -> Vec<(Port, &'a Place)> {
    let (mut ports, mut seen) = (Vec::new(), HashSet::new());
    for item in service.items_of("ports") {
        if !item.is_map() && item.setting(notes).is_none() {
            continue;
        }
        item.skip();
        match short_form(item).and_then(|text| parse(&text)) {
            Some(found) if ports.len() + found.len() > MAX_PORTS => {
                let message = format!("it comes to over {MAX_PORTS} ports; list fewer");
                service.get("ports").inspect(|all| all.leave_out(notes, message));
                return Vec::new();
            }
            Some(found) => {
                let new = found.into_iter().filter(|port| seen.insert(port.clone()));
                ports.extend(new.map(|port| (port, &item.place)));
            }
            None => item.leave_out(notes, "it is neither a port nor two equal ranges of up to 100"),
        }
    }
    ports
}

/// Returns the port that the proxy sends requests to.
pub(super) fn translate(
    service: &Node,
    kind: &ServiceKind,
    member: &mut Member,
    context: &Context,
) -> Option<u16> {
    let (notes, document) = (context.notes, &mut member.document);
    let mut ports = read(service, notes);
    let web = ports.iter().position(|(port, _)| port.is_web() && !member.is_accessory);
    let web = web.map(|index| ports.remove(index));
    for (Port { address, published, target, protocol }, place) in ports {
        let published = published.map(|port| port.to_string()).unwrap_or_default();
        let protocol = if protocol == "tcp" { String::new() } else { format!("/{protocol}") };
        let open =
            format!("{}:{published}:{target}{protocol}", address.as_deref().unwrap_or("0.0.0.0"));
        if address.is_none() && member.is_accessory {
            let message =
                format!("it is published on loopback only; \"{open}\" would open it to all");
            notes.to_check(place, message);
            let loopback = open.trim_start_matches("0.0.0.0").trim_start_matches(':');
            document.push("ports", loopback, place);
        } else {
            document.push("ports", open, place);
        }
    }
    // The settings that are built into another's image may name it, which no file shows.
    let is_pulled = service.peek("build").is_none()
        && service.peek("command").is_none()
        && context.root.entries_of("services").len() > 1;
    match (web, kind) {
        (Some((port, place)), _) => {
            document.set("proxy.host", "*", place);
            document.set("proxy.port", Yaml::bare(port.target), place);
            let published = port.published?;
            if let Some(address) = port.address {
                document.set("proxy.listen", format!("{address}:{published}"), place);
            } else if published != 80 || context.hosts.contains(&Host::Local) {
                document.set("proxy.listen", Yaml::bare(published), place);
            }
            notes.to_check(place, "taken for HTTP, and put behind the proxy for every host name");
            Some(port.target)
        }
        (None, ServiceKind::Service { inner_port: Some(port), .. }) => {
            document.set("proxy.port", Yaml::bare(port), &service.place);
            notes.to_check(
                &service.place,
                format!("the others reach it over HTTP on port {port} only"),
            );
            Some(*port)
        }
        (None, ServiceKind::Service { is_needed, .. }) if *is_needed || is_pulled => {
            notes.to_check(
                &service.place,
                "if the others call it, set `proxy.port` to its HTTP port",
            );
            None
        }
        _ => None,
    }
}

/// In Compose a service answers on every port, and here only on the one that is `proxied`.
pub(super) fn check_callers(name: &str, proxied: Option<u16>, context: &Context) {
    let is_apart = |c: char| !c.is_ascii_alphanumeric() && !"-_.:@".contains(c);
    let port_in =
        |word: &str| word.rsplit('@').next()?.strip_prefix(name)?.strip_prefix(':')?.parse().ok();
    let calls_another_port =
        |text: &str| text.split(is_apart).filter_map(port_in).any(|port| Some(port) != proxied);
    let others = context.environments.iter().filter(|(other, _)| **other != name);
    for (text, place) in others.flat_map(|(_, environment)| &environment.values) {
        if calls_another_port(&text.value()) {
            let message = format!(
                "it calls a port of `{name}` that would not be reached; set that one's `proxy.port` if the port speaks HTTP, or make it an accessory"
            );
            context.notes.left_out(place, message);
        }
    }
}
