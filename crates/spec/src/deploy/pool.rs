//! `placement`, `peers`, `etcd` and `expose`.

use std::collections::BTreeSet;

use super::tls;
use crate::units::{not_a, parse_port};
use crate::yaml::{Block, Field};
use crate::{Etcd, Invalid, Peering, Placement, Purpose, Service};

const MAX_ENDPOINTS: usize = 9;

/// Takes out the keys that the placement rules out.
pub(super) fn placement(file: &mut Block, is_accessory: bool) -> Placement {
    let choices =
        [("each", Placement::Each), ("spread", Placement::Spread), ("daemon", Placement::Daemon)];
    let placement = file.choice("placement", &choices).unwrap_or_default();
    let Some(field) = file.get("placement").filter(|_| placement != Placement::Each) else {
        return placement;
    };
    let is_singleton = file.get("singleton").and_then(Field::as_boolean) == Some(true);
    let (what, hint) = if is_accessory {
        ("an accessory stays with its data, and never moves", "write `each`, or remove it")
    } else if is_singleton {
        ("a singleton stays on one host", "remove `placement` or `singleton`")
    } else if file.get("schedule").is_some() {
        ("a scheduled job stays on one host", "remove `placement` or `schedule`")
    } else {
        if placement == Placement::Daemon {
            let hint = "remove it, or use `placement: each`";
            file.forbid("replicas", "a daemon runs exactly once on every host", hint);
        }
        return placement;
    };
    field.error(what, hint);
    Placement::Each
}

pub(super) fn peering(file: &Block) -> Peering {
    let Some(field) = file.get("peers") else { return Peering::default() };
    if !field.is_map() {
        return Peering { is_wanted: field.boolean(), ..Peering::default() };
    }
    let Some(block) = field.block("peers") else { return Peering::default() };
    let network = |text: &str| {
        text.parse().map_err(|_| not_a("a network", text, "write one as `10.0.0.0/24`"))
    };
    Peering {
        is_wanted: Some(true),
        port: block.parse("port", parse_peer_port),
        network: block.parse("network", network),
    }
}

fn parse_peer_port(text: &str) -> Result<u16, Invalid> {
    Some(parse_port(text)?).filter(|port| port.checked_add(2).is_some()).ok_or_else(|| {
        Invalid::new(
            format!("port {text} leaves no room for etcd's two after it"),
            "use a lower one",
        )
    })
}

pub(super) fn exposed(file: &mut Block, is_accessory: Option<bool>) -> BTreeSet<u16> {
    if is_accessory == Some(false) {
        let message = "`expose` is for an accessory: a service is reached on its `proxy.port`";
        file.forbid("expose", message, "remove it");
    }
    let items = file.get("expose").map(Field::items).unwrap_or_default();
    items.iter().filter_map(|item| item.parse(parse_port)).collect()
}

pub(super) fn etcd(file: &Block, purpose: Purpose) -> Option<Etcd> {
    let block = file.block("etcd")?;
    let field = block.require("endpoints", "add its URLs, as in `[https://10.0.0.5:2379]`")?;
    let items = field.items();
    if !(1..=MAX_ENDPOINTS).contains(&items.len()) {
        let message = format!("`etcd.endpoints` has {} URLs", items.len());
        field.error(&message, &format!("list from 1 to {MAX_ENDPOINTS}"));
    }
    let endpoints: Vec<_> = items.iter().filter_map(|item| item.parse(parse_endpoint)).collect();
    let mut files = ["root", "cert", "key"].into_iter().filter_map(|key| block.get(key));
    if let Some(field) = files.next().filter(|_| endpoints.iter().any(|it| it.starts_with("http:")))
    {
        let message = format!("{} is for TLS, and an endpoint has none", field.name());
        field.refuse(&message, "write each endpoint with `https://`");
    }
    if purpose == Purpose::Address {
        return Some(Etcd { endpoints, root: None, client: None });
    }
    let has_client = block.get("cert").or(block.get("key")).is_some();
    Some(Etcd {
        endpoints,
        root: block.get("root").and_then(tls::roots),
        client: has_client.then(|| tls::pair(&block)).flatten(),
    })
}

fn parse_endpoint(text: &str) -> Result<String, Invalid> {
    let url = text.strip_suffix('/').unwrap_or(text);
    let authority = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    let is_sound = |(name, port): (&str, &str)| {
        let is_known = |c: char| c.is_ascii_alphanumeric() || ".-_[:]".contains(c);
        !name.is_empty() && name.chars().all(is_known) && parse_port(port).is_ok()
    };
    if authority.and_then(|it| it.rsplit_once(':')).is_some_and(is_sound) {
        return Ok(url.to_owned());
    }
    let hint = "write `https://NAME:PORT`, with no user and no path";
    // It may hold a password.
    Err(Invalid::new("this is not the URL of an etcd", hint))
}

/// What can be told only once the whole file is read.
pub(super) fn check(file: &Block, service: &Service) {
    let Some(field) = file.get("peers") else { return };
    let reason = service.reason_for_peers();
    if let Some(reason) = reason.filter(|_| service.peering.is_wanted == Some(false)) {
        field.error(&format!("{reason} needs the hosts to reach each other"), "remove `peers`");
    }
}
