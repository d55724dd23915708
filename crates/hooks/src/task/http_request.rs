//! Builds the request of an `http` step, with each variable encoded for its position.
//!
//! Any part of a URL but its host may be a token, as may a header's value. No message quotes them.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use cutover_protocol::Failure;
use cutover_spec::{HttpBody, HttpCall};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{HeaderName, HeaderValue, Request, Uri};

use super::variables::Variables;
use crate::context::failed;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn build(call: &HttpCall, variables: Variables) -> Result<Request<Vec<u8>>, Failure> {
    let mut request = Request::builder()
        .method(call.method.as_str())
        .uri(url(&call.url, variables)?)
        .body(body(&call.body, variables)?)
        .map_err(|_| not_a_url())?;
    for (name, value) in &call.headers {
        let (name, value) = header(name, value, variables)?;
        request.headers_mut().append(name, value);
    }
    if matches!(call.body, HttpBody::Json(_)) {
        let json = HeaderValue::from_static("application/json");
        request.headers_mut().entry(CONTENT_TYPE).or_insert(json);
    }
    if let Some(login) = login(request.uri()) {
        request.headers_mut().entry(AUTHORIZATION).or_insert(login);
    }
    Ok(request)
}

/// The library would send a URL's user and password still percent-encoded.
fn login(url: &Uri) -> Option<HeaderValue> {
    let (login, _host) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decoded: Vec<_> = percent_decode_str(&format!("{user}:{password}")).collect();
    format!("Basic {}", BASE64_STANDARD.encode(decoded)).parse().ok()
}

fn not_a_url() -> Failure {
    failed("its `url` is not a URL, once the variables are filled in")
}

/// It is split before it is expanded, so that no value can move the borders between its parts.
fn url(text: &str, variables: Variables) -> Result<String, Failure> {
    let (scheme, rest) = text.split_once("://").ok_or_else(not_a_url)?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (user, host) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let encoded = |_: &str, value: String| Ok(utf8_percent_encode(&value, RESERVED).to_string());
    let has_brackets = host.starts_with('[');
    Ok(format!(
        "{scheme}://{}{}{}",
        variables.expand_with(user, encoded)?,
        variables.expand_with(host, |name, value| in_host(name, value, has_brackets))?,
        variables.expand_with(path, encoded)?,
    ))
}

fn in_host(name: &str, value: String, has_brackets: bool) -> Result<String, Failure> {
    if !has_brackets && value.parse::<Ipv6Addr>().is_ok() {
        return Ok(format!("[{value}]"));
    }
    if value.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c)) {
        return Ok(value);
    }
    Err(failed(format!("the variable `{name}` is in the URL's host, and is no name or address")))
}

fn header(
    name: &str,
    value: &str,
    variables: Variables,
) -> Result<(HeaderName, HeaderValue), Failure> {
    let value = variables.expand_with(value, |variable, value| {
        if value.contains(char::is_control) {
            let message =
                format!("the variable `{variable}` would put a control character in `{name}`");
            return Err(failed(message).hint("a header's value is one line of text"));
        }
        Ok(value)
    })?;
    let header = name.parse().ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
    header.ok_or_else(|| failed(format!("`{}` cannot be sent as a header", name.escape_debug())))
}

fn body(body: &HttpBody, variables: Variables) -> Result<Vec<u8>, Failure> {
    match body {
        HttpBody::None => Ok(Vec::new()),
        HttpBody::Text(text) => Ok(text.clone().into_bytes()),
        HttpBody::Json(entries) => {
            let mut object = BTreeMap::new();
            for (key, value) in entries {
                object.insert(key, variables.expand(value)?);
            }
            Ok(serde_json::to_vec(&object).unwrap_or_default())
        }
    }
}
