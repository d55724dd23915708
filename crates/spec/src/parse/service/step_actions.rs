//! Reads a step's `http` and `wait_for`.

use super::probes::headers;
use crate::invalid::not_a;
use crate::model::units::{parse_count, parse_port};
use crate::yaml::{Block, Field};
use crate::{HttpBody, HttpCall, Invalid, WaitCondition};

pub(super) const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const LOOPBACK: &str = "127.0.0.1";

pub(super) fn http(field: &Field) -> Option<HttpCall> {
    if field.scalar().is_some() {
        let (url, method) = (field.parse(parse_url)?, "GET".to_owned());
        let (headers, statuses) = Default::default();
        return Some(HttpCall { method, url, headers, body: HttpBody::None, statuses });
    }
    let block = field.block("steps.STEP.http")?;
    let url = block.parse_required("url", "add `url: http://…`", parse_url);
    let body = body(&block);
    let default = if body == HttpBody::None { "GET" } else { "POST" };
    let method = block.choice("method", &METHODS.map(|method| (method, method)));
    let method = method.unwrap_or(default).to_owned();
    let status = |item: &Field| item.parse(|text| parse_count(text, 100..=599));
    let statuses = block.items("status");
    let statuses = statuses.iter().filter_map(status).map(|status| status as u16).collect();
    let headers = block.get("headers").map(headers).unwrap_or_default();
    Some(HttpCall { method, url: url?, headers, body, statuses })
}

fn body(block: &Block) -> HttpBody {
    match (block.get("body"), block.get("json")) {
        (Some(_), Some(json)) => {
            json.refuse("a request has both `body` and `json`", "remove one of the two");
            HttpBody::None
        }
        (Some(body), None) => HttpBody::Text(body.verbatim().unwrap_or_default().to_owned()),
        (None, Some(json)) => HttpBody::Json(json.text_map()),
        (None, None) => HttpBody::None,
    }
}

/// A URL may carry a token, so no message quotes it.
fn parse_url(text: &str) -> Result<String, Invalid> {
    let rest = text.strip_prefix("http://").or(text.strip_prefix("https://"));
    let hint = match rest {
        None => "start it with `http://` or `https://`",
        Some(rest) if rest.is_empty() || rest.starts_with(['/', ':', '?']) => "give it a host",
        Some(rest) if !rest.chars().all(|c| c.is_ascii_graphic()) => {
            "percent-encode spaces and special characters, as in `%20`"
        }
        Some(_) => return Ok(text.to_owned()),
    };
    Err(Invalid::new("this is not a URL", hint))
}

pub(super) fn wait_for(field: &Field) -> Option<WaitCondition> {
    if field.scalar().is_some() {
        return field.parse(parse_wait_condition);
    }
    let block = field.block("steps.STEP.wait_for")?;
    if let Some(path) = block.get("path") {
        for field in block.present(&["port", "host"]) {
            let message = format!("{} does not go with `path`", field.name());
            field.refuse(&message, "wait for each in a step of its own");
        }
        let exists = block.choice("state", &[("present", true), ("absent", false)]);
        let exists = exists.unwrap_or(true);
        return Some(WaitCondition::Path { path: path.text()?.into(), exists });
    }
    let states = [("open", true), ("started", true), ("closed", false), ("stopped", false)];
    let is_open = block.choice("state", &states).unwrap_or(true);
    let host = block.parse("host", parse_host).unwrap_or(LOOPBACK.to_owned());
    let port = block.require("port", "add `port` or `path`")?.parse(parse_port)?;
    Some(WaitCondition::Port { host, port, is_open })
}

fn parse_wait_condition(text: &str) -> Result<WaitCondition, Invalid> {
    if text.starts_with('/') {
        return Ok(WaitCondition::Path { path: text.to_owned(), exists: true });
    }
    let (host, port) = text.rsplit_once(':').unwrap_or((LOOPBACK, text));
    let port = parse_port(port).map_err(|_| {
        not_a("something to wait for", text, "write `PORT`, `HOST:PORT` or an absolute path")
    })?;
    Ok(WaitCondition::Port { host: parse_host(host)?, port, is_open: true })
}

fn parse_host(text: &str) -> Result<String, Invalid> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:${}".contains(c);
    if bare.is_empty() || !bare.chars().all(is_allowed) {
        return Err(not_a("a host", text, "write a name, an address or `$CUTOVER_HOST`"));
    }
    Ok(bare.to_owned())
}
