//! Validates `Host`, and rewrites the hop-by-hop headers of requests and responses.

use hyper::body::Body;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, HeaderMap, HeaderName, HeaderValue, TE,
    TRAILER, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::{request, response};
use hyper::{Method, Request, StatusCode, Uri, Version};

use super::ProxyError;

/// Turns a client's request into one of HTTP/1.1 for the app. `host` is from [`take_host`].
pub fn for_app(
    head: &mut request::Parts,
    host: &HeaderValue,
    body: &impl Body,
    is_from_trusted_proxy: bool,
) -> Result<(), ProxyError> {
    let headers = &mut head.headers;
    // hyper answers `Expect` itself, once the body is asked for.
    if headers.keys().any(|name| is_hop_by_hop(name.as_str()) || name == "expect") {
        replace_hop_by_hop(headers, head.version, is_from_trusted_proxy)?;
        headers.insert(HOST, host.clone());
    }
    if head.version == Version::HTTP_2 {
        join_cookies(headers);
    }
    // Without it, hyper would send a GET without its body.
    if !body.is_end_stream()
        && (body.size_hint().exact().is_none() || headers.contains_key(TRAILER))
    {
        send_in_chunks(headers);
    }
    Ok(())
}

/// Turns the app's response into the one for a client that speaks `version`.
pub fn for_client(head: &mut response::Parts, body: &impl Body, version: Version) {
    let switches = head.status == StatusCode::SWITCHING_PROTOCOLS;
    let upgrade = switches.then(|| head.headers.get(UPGRADE).cloned()).flatten();
    remove_hop_by_hop(&mut head.headers);
    if let Some(protocol) = upgrade {
        keep_upgrade(&mut head.headers, protocol);
    }
    // HTTP/2 can have both a length and trailers.
    if (head.version, version) == (Version::HTTP_2, Version::HTTP_11)
        && !body.is_end_stream()
        && head.headers.contains_key(TRAILER)
    {
        send_in_chunks(&mut head.headers);
    }
    head.version = Version::HTTP_11;
}

/// The host of a request that has not been validated. It may be empty.
pub fn requested_host<B>(request: &Request<B>) -> &str {
    let header = request.headers().get(HOST).and_then(|host| host.to_str().ok());
    request.uri().authority().map(|authority| authority.as_str()).or(header).unwrap_or_default()
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    const TYPE: &[u8] = b"text/event-stream";
    let start = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..TYPE.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(TYPE))
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    has_token(headers, &UPGRADE, "websocket")
}

/// Validates the host. One in an absolute URI overrides the header, and is removed from the URI.
pub fn take_host(head: &mut request::Parts) -> Result<HeaderValue, ProxyError> {
    if head.method == Method::CONNECT {
        return Err(ProxyError::Unsupported);
    }
    let mut values = head.headers.get_all(HOST).iter();
    let header = values.next();
    if values.next().is_some() {
        return Err(ProxyError::BadHost);
    }
    let host = match (head.uri.authority(), header) {
        (None, Some(header)) => header.clone(),
        (Some(authority), _) => {
            let host =
                HeaderValue::from_str(authority.as_str()).map_err(|_| ProxyError::BadHost)?;
            head.uri = origin_form(&head.uri).ok_or(ProxyError::BadHost)?;
            head.headers.insert(HOST, host.clone());
            host
        }
        (None, None) if head.version == Version::HTTP_10 => {
            head.headers.entry(HOST).or_insert(HeaderValue::from_static("")).clone()
        }
        (None, None) => return Err(ProxyError::BadHost),
    };
    let known = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~:[]%".contains(byte);
    if host.as_bytes().iter().all(known) { Ok(host) } else { Err(ProxyError::BadHost) }
}

fn origin_form(uri: &Uri) -> Option<Uri> {
    match uri.path_and_query() {
        Some(target) if !target.as_str().starts_with('?') => Some(target.clone().into()),
        Some(query) => format!("/{}", query.as_str()).try_into().ok(),
        None => uri.path().try_into().ok(),
    }
}

/// Replaces the hop-by-hop headers of the client's connection with those for the app's.
fn replace_hop_by_hop(
    headers: &mut HeaderMap,
    version: Version,
    is_from_trusted_proxy: bool,
) -> Result<(), ProxyError> {
    if tokens(headers, &TRANSFER_ENCODING).count() > 1 {
        return Err(ProxyError::Unsupported);
    }
    let trailers = has_token(headers, &TE, "trailers");
    // Inside an h2c tunnel a client could send requests with forwarding headers of its own.
    let upgrade = headers.get(UPGRADE).cloned().filter(|_| {
        version == Version::HTTP_11
            && has_token(headers, &CONNECTION, "upgrade")
            && !has_token(headers, &UPGRADE, "h2c")
    });
    // HAProxy passes on its client's `Connection`, which could name any header that HAProxy wrote.
    if is_from_trusted_proxy {
        headers.remove(CONNECTION);
    }
    remove_hop_by_hop(headers);
    headers.remove("expect");
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.append(CONNECTION, HeaderValue::from_static("te"));
    }
    if let Some(protocol) = upgrade {
        keep_upgrade(headers, protocol);
    }
    Ok(())
}

/// HTTP/2 may send each cookie by itself, and HTTP/1 allows one line.
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_none() {
        return;
    }
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let Ok(line) = HeaderValue::from_bytes(&cookies.join(&b"; "[..])) {
        headers.insert(COOKIE, line);
    }
}

fn send_in_chunks(headers: &mut HeaderMap) {
    headers.remove(CONTENT_LENGTH);
    headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
}

fn keep_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.append(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name.as_str())).cloned() {
        if name == TRANSFER_ENCODING {
            headers.remove(CONTENT_LENGTH);
        } else if name == CONNECTION {
            remove_listed(headers);
        }
        headers.remove(name);
    }
}

/// Removes the headers that `Connection` names. It seldom names any that would not go anyway.
fn remove_listed(headers: &mut HeaderMap) {
    let listed: Vec<_> = tokens(headers, &CONNECTION)
        .filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|token| HeaderName::from_bytes(token).ok())
        .filter(|name| !is_hop_by_hop(name.as_str()))
        .collect();
    for name in listed {
        headers.remove(name);
    }
}

pub fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    for name in names {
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

/// The items of a list, over all of its lines.
pub fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

pub fn has_token(headers: &HeaderMap, name: &HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_request_goes_on_with_one_host_and_without_its_hops_fields() {
        let seeds = [
            "GET /a?b HTTP/1.1\nHost: a.test:80\nConnection: upgrade, host, x-a\nUpgrade: websocket\nX-A: b\nTE: trailers\n\n",
            "POST http://a.test?b HTTP/1.0\nKeep-Alive: 5\nTransfer-Encoding: chunked\nContent-Length: 1\nExpect: 100-continue\n\n",
        ];
        cutover_testkit::fuzz::bytes(1000, &seeds, |input| {
            let mut room = [httparse::EMPTY_HEADER; 32];
            let mut parsed = httparse::Request::new(&mut room);
            if !parsed.parse(input).is_ok_and(|status| status.is_complete()) {
                return;
            }
            let version =
                if parsed.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
            let start = Request::builder()
                .method(parsed.method.unwrap())
                .uri(parsed.path.unwrap())
                .version(version);
            let request = parsed
                .headers
                .iter()
                .fold(start, |request, field| request.header(field.name, field.value));
            let Ok((mut head, body)) = request.body(String::new()).map(Request::into_parts) else {
                return;
            };
            let Ok(host) = take_host(&mut head) else { return };
            let Ok(()) = for_app(&mut head, &host, &body, false) else { return };
            assert!(
                head.headers.get_all(HOST).iter().eq([&host]) && head.uri.authority().is_none()
            );
            let gone = ["keep-alive", "transfer-encoding", "expect"];
            assert!(gone.iter().all(|name| !head.headers.contains_key(*name)));
        });
    }
}
