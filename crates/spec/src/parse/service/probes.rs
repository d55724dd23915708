//! Reads the probes: `healthcheck`, `liveness` and `startup`.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::command;
use super::proxy::DEFAULT_PORT;
use crate::invalid::{not_a, valid_if};
use crate::model::units::{parse_count, parse_duration, parse_nonzero_duration, parse_port};
use crate::yaml::{Block, Field};
use crate::{AppProtocol, Check, HealthSpec, ImageTimings, Invalid, ProbeSpec, Probes, Proxy};

const MAX_CONSECUTIVE: u32 = 1000;
const MAX_GRPC_SERVICE: usize = 127;
const KINDS: [&str; 4] = ["path", "tcp", "grpc", "command"];

pub(super) fn read(file: &Block, proxy: Option<&Proxy>, app_port: Option<u16>) -> HealthSpec {
    // An app that gets its prefix has nothing at `/`.
    let rules = proxy.map(|proxy| &proxy.rules).filter(|rules| !rules.strips_path);
    let root = format!("{}/", rules.map_or("", |rules| &rules.path));
    let probe = |key| restart_probe(&file.filled(key)?.block("liveness")?, app_port);
    let (liveness, startup) = (probe("liveness"), probe("startup"));
    let mut default = HealthSpec::default();
    if liveness.is_some() {
        default.restart_after = HealthSpec::NEVER;
    }
    default.probes = Probes { liveness, startup, ..default.probes };
    let Some(block) = file.block("healthcheck") else {
        let get = |port| Check::Http { path: root, port, headers: BTreeMap::new() };
        return HealthSpec { check: app_port.filter(|_| proxy.is_some()).map(get), ..default };
    };
    let duration = |key, default| block.parse(key, parse_nonzero_duration).unwrap_or(default);
    let or_never = |text: &str| {
        if text == "never" { Ok(HealthSpec::NEVER) } else { parse_nonzero_duration(text) }
    };
    let is_enabled = is_enabled(&block);
    let is_from_image = block.boolean("image") == Some(true) && is_enabled;
    let from_image = is_from_image.then(|| ImageTimings {
        timeout: block.get("timeout").is_none(),
        probe_timeout: block.get("probe_timeout").is_none(),
        interval: block.get("interval").is_none(),
        unready_after: block.get("unready_after").is_none(),
    });
    // Any other check is for an image that has none, and is optional.
    let is_image_alone = is_from_image
        && app_port.is_none()
        && block.present(&KINDS).chain(block.present(&["port", "headers"])).next().is_none();
    HealthSpec {
        check: (is_enabled && !is_image_alone).then(|| check(&block, app_port, root)).flatten(),
        timeout: duration("timeout", default.timeout),
        probe_timeout: duration("probe_timeout", default.probe_timeout),
        interval: duration("interval", default.interval),
        unready_after: consecutive(&block, "unready_after").unwrap_or(default.unready_after),
        restart_after: block.parse("restart_after", or_never).unwrap_or(default.restart_after),
        probes: Probes {
            delay: block.parse("delay", parse_duration).unwrap_or_default(),
            ready_after: consecutive(&block, "ready_after").unwrap_or(1),
            allows_redirect: block.boolean("allow_redirect") == Some(true),
            requires_http: requires_http(&block, proxy),
            from_image,
            ..default.probes
        },
    }
}

/// Reads a sidecar's probes. Only the app sets `timeout` and `restart_after`.
pub(super) fn of_sidecar(sidecar: &Block) -> HealthSpec {
    let block = sidecar.block("healthcheck");
    for field in ["timeout", "restart_after"].iter().filter_map(|key| block.as_ref()?.get(key)) {
        let message = format!("{} is a setting of the whole replica", field.name());
        field.refuse(&message, "move it to the top level's `healthcheck`");
    }
    HealthSpec { restart_after: HealthSpec::default().restart_after, ..read(sidecar, None, None) }
}

fn requires_http(block: &Block, proxy: Option<&Proxy>) -> bool {
    let is_asked_for = block.boolean("require_http") == Some(true);
    let applies = proxy.is_some_and(|proxy| proxy.protocol == AppProtocol::Http1);
    if is_asked_for && !applies {
        let message = "`require_http` is not used: no proxy sends HTTP/1 to this container";
        block.warn("require_http", message, "remove it");
    }
    is_asked_for && applies
}

fn consecutive(block: &Block, key: &str) -> Option<u32> {
    block.parse(key, |text| parse_count(text, 1..=MAX_CONSECUTIVE))
}

fn is_enabled(block: &Block) -> bool {
    if block.boolean("enabled") != Some(false) {
        return true;
    }
    for field in block.present(&KINDS) {
        field.warn(&format!("{} is not used: `enabled` is false", field.name()), "remove it");
    }
    false
}

/// Reads `liveness` or `startup`, with the defaults of Kubernetes.
fn restart_probe(block: &Block, app_port: Option<u16>) -> Option<ProbeSpec> {
    let has_check = KINDS.iter().any(|key| block.get(key).is_some());
    if !has_check {
        block.missing("path", "add `path`, `tcp`, `grpc` or `command`");
    }
    let seconds =
        |key, or| block.parse(key, parse_nonzero_duration).unwrap_or(Duration::from_secs(or));
    Some(ProbeSpec {
        delay: block.parse("delay", parse_duration).unwrap_or_default(),
        interval: seconds("interval", 10),
        probe_timeout: seconds("probe_timeout", 1),
        failures: consecutive(block, "failures").unwrap_or(3),
        check: check(block, app_port.or(Some(DEFAULT_PORT)), "/".to_owned())
            .filter(|_| has_check)?,
    })
}

fn check(block: &Block, app_port: Option<u16>, root: String) -> Option<Check> {
    let refuse_others = |own: &Field, others: &[&str]| {
        for field in block.present(others) {
            let message = format!("{} does not go with {}", field.name(), own.name());
            field.refuse(&message, "keep one kind of check: `path`, `tcp`, `grpc` or `command`");
        }
    };
    if let Some(command) = block.get("command") {
        refuse_others(command, &["path", "tcp", "grpc", "port", "headers"]);
        return command::read(command).map(Check::Command);
    }
    if let Some(field) = block.get("grpc") {
        refuse_others(field, &["path", "tcp", "port", "headers"]);
        return grpc(field);
    }
    if let Some(tcp) = block.get("tcp") {
        for field in block.present(&["path", "port", "headers"]) {
            let message = format!("{} is not used: {} wins", field.name(), tcp.name());
            field.warn(&message, "remove one of the two");
        }
        return tcp.parse(parse_port).map(|port| Check::Tcp { port });
    }
    if app_port.is_none() && block.present(&["path", "port", "headers"]).next().is_none() {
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

fn grpc(field: &Field) -> Option<Check> {
    if !field.is_map() {
        return Some(Check::Grpc { port: field.parse(parse_port)?, service: String::new() });
    }
    let block = field.block("healthcheck.grpc")?;
    let service = block.parse("service", |text| {
        let is_name = text.len() <= MAX_GRPC_SERVICE && text.chars().all(|c| c.is_ascii_graphic());
        let hint = format!(
            "use at most {MAX_GRPC_SERVICE} characters and no space, as in `shop.v1.Orders`"
        );
        valid_if(is_name, "the name of a gRPC service", text, &hint)
    });
    let port = block.parse_required("port", "add the port of its gRPC server", parse_port)?;
    Some(Check::Grpc { port, service: service.unwrap_or_default() })
}

pub(super) fn parse_path(text: &str) -> Result<String, Invalid> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:@/?%[]".contains(c);
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|hex| hex.chars().all(|c| c.is_ascii_hexdigit()));
    let hint = if !text.starts_with('/') {
        "start it with `/`, and leave out the scheme and the host"
    } else if !text.chars().all(allowed) || !text.split('%').skip(1).all(is_escape) {
        "percent-encode spaces and special characters, as in `%20`"
    } else {
        return Ok(text.to_owned());
    };
    Err(not_a("a request path", text, hint))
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
