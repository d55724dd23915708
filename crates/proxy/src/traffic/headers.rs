//! What changes in a message's head on its way through.

use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, HeaderMap, HeaderName, HeaderValue, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::{request, response};
use hyper::{Method, StatusCode, Uri, Version};

use super::refusal::Refusal;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Turns a client's request into the one for the app, and returns its `Host`.
pub fn for_app(
    head: &mut request::Parts,
    client: &HeaderValue,
    is_tls: bool,
) -> Result<HeaderValue, Refusal> {
    if head.method == Method::CONNECT {
        return Err(Refusal::Unsupported);
    }
    let host = take_host(head)?;
    let headers = &mut head.headers;

    let chunked = headers.contains_key(TRANSFER_ENCODING);
    if chunked && tokens(headers, TRANSFER_ENCODING).count() != 1 {
        return Err(Refusal::Unsupported);
    }
    let trailers = has_token(headers, TE, "trailers");
    // Inside an h2c tunnel a client could send requests with forwarding headers of its own.
    let upgrade = headers.get(UPGRADE).cloned().filter(|_| {
        head.version == Version::HTTP_11
            && has_token(headers, CONNECTION, "upgrade")
            && !has_token(headers, UPGRADE, "h2c")
    });

    // hyper answers `Expect` itself, once the body is asked for.
    remove_hop_by_hop(headers, |name| name == EXPECT || claims_origin(name.as_str()));
    if chunked {
        // Without it, hyper would send a GET without its body.
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.append(CONNECTION, HeaderValue::from_static("te"));
    }
    if let Some(protocol) = upgrade {
        keep_upgrade(headers, protocol);
    }
    headers.insert(HOST, host.clone());
    headers.insert(FORWARDED_FOR, client.clone());
    headers.insert(FORWARDED_HOST, host.clone());
    headers
        .insert(FORWARDED_PROTO, HeaderValue::from_static(if is_tls { "https" } else { "http" }));
    head.version = Version::HTTP_11;
    Ok(host)
}

/// Turns the app's response into the one for the client.
pub fn for_client(head: &mut response::Parts) {
    let switches = head.status == StatusCode::SWITCHING_PROTOCOLS;
    let upgrade = switches.then(|| head.headers.get(UPGRADE).cloned()).flatten();
    remove_hop_by_hop(&mut head.headers, |_| false);
    if let Some(protocol) = upgrade {
        keep_upgrade(&mut head.headers, protocol);
    }
    head.version = Version::HTTP_11;
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    const TYPE: &[u8] = b"text/event-stream";
    let start = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..TYPE.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(TYPE))
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, UPGRADE, "websocket")
}

/// The name in an absolute-form target wins over the header, and leaves the target.
fn take_host(head: &mut request::Parts) -> Result<HeaderValue, Refusal> {
    let mut values = head.headers.get_all(HOST).iter();
    let header = values.next();
    if values.next().is_some() {
        return Err(Refusal::BadHost);
    }
    let host = match (head.uri.authority(), header) {
        (Some(authority), _) => {
            let host = HeaderValue::from_str(authority.as_str()).map_err(|_| Refusal::BadHost)?;
            let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let origin_form = Uri::try_from(format!("{}{query}", head.uri.path()));
            head.uri = origin_form.map_err(|_| Refusal::BadHost)?;
            host
        }
        (None, Some(header)) => header.clone(),
        (None, None) if head.version == Version::HTTP_10 => HeaderValue::from_static(""),
        (None, None) => return Err(Refusal::BadHost),
    };
    let known = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~:[]%".contains(byte);
    if host.as_bytes().iter().all(known) { Ok(host) } else { Err(Refusal::BadHost) }
}

fn keep_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.append(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
}

fn remove_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let has_list = headers.contains_key(CONNECTION);
    let unwanted = |name: &&HeaderName| {
        is_hop_by_hop(name.as_str())
            || also(name)
            || (has_list && has_token(headers, CONNECTION, name.as_str()))
    };
    for name in headers.keys().filter(unwanted).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Servers in the manner of CGI read `_` and `-` alike.
fn claims_origin(name: &str) -> bool {
    let mut words = name.split(['-', '_']);
    matches!(
        (words.next(), words.next(), words.next()),
        (Some("forwarded"), None, _)
            | (Some("x"), Some("forwarded"), _)
            | (Some("x"), Some("real"), Some("ip"))
    )
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}
