//! `healthcheck`.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::command;
use super::proxy::DEFAULT_PORT;
use crate::units::{not_a, parse_count, parse_duration, parse_port};
use crate::yaml::{Block, Field};
use crate::{Check, Health, Invalid, Proxy};

const MAX_UNREADY_AFTER: u32 = 1000;

pub(super) fn read(file: &Block, proxy: Option<&Proxy>, app_port: Option<u16>) -> Health {
    // An app that gets its prefix has nothing at `/`.
    let rules = proxy.map(|proxy| &proxy.rules).filter(|rules| !rules.strips_path);
    let root = format!("{}/", rules.map_or("", |rules| &rules.path));
    let default = Health::default();
    let Some(block) = file.block("healthcheck") else {
        let get = |port| Check::Http { path: root, port, headers: BTreeMap::new() };
        return Health { check: app_port.filter(|_| proxy.is_some()).map(get), ..default };
    };
    let duration = |key, default| block.parse(key, parse_some_time).unwrap_or(default);
    Health {
        check: check(&block, app_port, root),
        timeout: duration("timeout", default.timeout),
        probe_timeout: duration("probe_timeout", default.probe_timeout),
        interval: duration("interval", default.interval),
        unready_after: block
            .parse("unready_after", |text| parse_count(text, 1..=MAX_UNREADY_AFTER))
            .unwrap_or(default.unready_after),
        restart_after: duration("restart_after", default.restart_after),
    }
}

fn check(block: &Block, app_port: Option<u16>, root: String) -> Option<Check> {
    let beside = |keys: &'static [&str]| keys.iter().filter_map(|key| block.get(key));
    if let Some(command) = block.get("command") {
        for field in beside(&["path", "tcp", "port", "headers"]) {
            let message = format!("{} does not go with `healthcheck.command`", field.name());
            field.refuse(&message, "keep one kind of check: `path`, `tcp` or `command`");
        }
        return command::read(command).map(Check::Command);
    }
    if let Some(tcp) = block.get("tcp") {
        for field in beside(&["path", "port", "headers"]) {
            let message = format!("{} is not used: `healthcheck.tcp` wins", field.name());
            field.warn(&message, "remove one of the two");
        }
        return tcp.parse(parse_port).map(|port| Check::Tcp { port });
    }
    if app_port.is_none() && beside(&["path", "port", "headers"]).next().is_none() {
        let message = "`healthcheck` names no check, and the service has no port to ask";
        block.field.warn(message, "add `path` and `port`, or `tcp`, or `command`");
        return None;
    }
    Some(Check::Http {
        path: block.parse("path", parse_path).unwrap_or(root),
        port: block.parse("port", parse_port).or(app_port).unwrap_or(DEFAULT_PORT),
        headers: block.get("headers").map(headers).unwrap_or_default(),
    })
}

pub(super) fn parse_some_time(text: &str) -> Result<Duration, Invalid> {
    Some(parse_duration(text)?)
        .filter(|duration| *duration >= Duration::from_millis(1))
        .ok_or_else(|| not_a("long enough", text, "use at least `1ms`, or leave it to its default"))
}

fn parse_path(text: &str) -> Result<String, Invalid> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:@/?%[]".contains(c);
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|hex| hex.chars().all(|c| c.is_ascii_hexdigit()));
    let mend = if !text.starts_with('/') {
        "start it with `/`, and leave out the scheme and the host"
    } else if !text.chars().all(allowed) || !text.split('%').skip(1).all(is_escape) {
        "percent-encode spaces and special characters, as in `%20`"
    } else {
        return Ok(text.to_owned());
    };
    Err(not_a("a request path", text, mend))
}

/// A header may carry a token, so no message quotes its value.
pub(super) fn headers(field: &Field) -> BTreeMap<String, String> {
    let mut seen = HashSet::new();
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    let header = |(name, field): (&str, Field)| {
        if name.is_empty() || !name.chars().all(is_token) {
            field.refuse("this is not a valid header name", "use letters, digits and `-`");
        } else if !seen.insert(name.to_ascii_lowercase()) {
            field.refuse(&format!("the header `{name}` is set twice"), "remove one of the two");
        }
        let value = field.verbatim()?.trim_ascii();
        if !value.chars().all(|c| c.is_ascii_graphic() || c == ' ' || c == '\t') {
            field.error("this is not a valid header value", "use printable ASCII, on one line");
        }
        Some((name.to_owned(), value.to_owned()))
    };
    field.entries().unwrap_or_default().into_iter().filter_map(header).collect()
}
