//! Reads the `load_balancer` block.

use std::collections::BTreeMap;
use std::time::Duration;

use super::hosts;
use crate::invalid::valid_if;
use crate::model::host::is_plain_word;
use crate::model::units::{parse_duration, parse_nonzero_duration, parse_port};
use crate::yaml::{Block, Field};
use crate::{Balancer, BalancerProbe, Haproxy, Invalid, Proxy, RolloutStrategy, Ssh};

const DEFAULT_SOCKET: &str = "/run/haproxy/admin.sock";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn read(file: &Block, proxy: Option<&Proxy>, ssh: &Ssh) -> Balancer {
    let Some(block) = file.block("load_balancer") else { return Balancer::default() };
    let is_public = proxy.is_some_and(|proxy| !proxy.hosts.is_empty());
    if !is_public {
        let message = "`load_balancer.probe` fails the proxy's readiness URL, and there is none";
        block.refuse("probe", message, "add a `proxy` block with a `host`, or remove `probe`");
    }
    Balancer {
        haproxy: block.get("haproxy").and_then(|field| haproxy(field, ssh)),
        probe: block.get("probe").and_then(probe),
    }
}

pub(super) fn check_batches(file: &Block, strategy: &RolloutStrategy, host_count: usize) {
    let is_one_batch =
        strategy.balancer.probe.is_some() && strategy.batching.sizes(host_count).len() == 1;
    if is_one_batch {
        let message = "one batch holds all hosts, so all will fail their readiness URL at once";
        file.warn("load_balancer", message, "use a smaller `rollout.serial`, or more hosts");
    }
}

fn haproxy(field: &Field, ssh: &Ssh) -> Option<Haproxy> {
    let block = field.block("load_balancer.haproxy")?;
    let delegates = block.require("delegate_to", "name the machine that runs HAProxy");
    let delegates = delegates.map(|field| hosts::named(field, ssh));
    let backends = block.require("backend", "name the backend whose servers these hosts are");
    let backends = backends.map(backends_of);
    let socket = block.parse("socket", parse_socket).unwrap_or(DEFAULT_SOCKET.to_owned());
    let servers = block.get("servers").map(servers).unwrap_or_default();
    let timeout = block.parse("timeout", parse_nonzero_duration).unwrap_or(DEFAULT_TIMEOUT);
    Some(Haproxy { delegates: delegates?, socket, backends: backends?, servers, timeout })
}

fn backends_of(field: &Field) -> Vec<String> {
    let items = field.items();
    if items.is_empty() {
        field.error(&format!("{} is empty", field.name()), "name a backend");
    }
    items.iter().filter_map(|item| item.parse(parse_identifier)).collect()
}

fn servers(field: &Field) -> BTreeMap<String, String> {
    let entry = |(host, field): (&str, Field)| Some((host.into(), field.parse(parse_identifier)?));
    field.entries().into_iter().flatten().filter_map(entry).collect()
}

/// These are all that HAProxy allows, so a name can never end a command of its API.
fn parse_identifier(text: &str) -> Result<String, Invalid> {
    let hint = "use letters, digits, `.`, `_`, `-` and `:`";
    valid_if(is_plain_word(text, ":"), "a name in HAProxy", text, hint)
}

fn parse_socket(text: &str) -> Result<String, Invalid> {
    let is_address = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| is_plain_word(host, ":[]") && parse_port(port).is_ok());
    let hint = "write the absolute path or the ADDRESS:PORT of `stats socket`";
    valid_if(text.starts_with('/') || is_address, "a socket", text, hint)
}

fn probe(field: &Field) -> Option<BalancerProbe> {
    if field.scalar().is_some() {
        return field.parse(parse_duration).map(|time| BalancerProbe { before: time, after: time });
    }
    let block = field.block("load_balancer.probe")?;
    let after = block.parse("after", parse_duration);
    let hint = "add the time that the balancer needs to see a host fail, as in `before: 10s`";
    let before = block.require("before", hint)?.parse(parse_duration)?;
    Some(BalancerProbe { before, after: after.unwrap_or(before) })
}
