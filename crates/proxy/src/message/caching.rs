//! Keeps the proxy's cookies, previews and password-protected responses out of shared caches.

use hyper::header::{CACHE_CONTROL, EXPIRES, HeaderMap, HeaderName, HeaderValue, SET_COOKIE};

use super::{has_token, remove_where, tokens};

/// Sets a cookie that is meant for one client, unless the app lets shared caches reuse the response:
/// they would give the cookie to everyone. The client gets it with a later response.
pub fn set_cookie(response: &mut HeaderMap, cookie: String) {
    if is_public(response) {
        return;
    }
    let Ok(cookie) = HeaderValue::try_from(cookie) else { return };
    response.append(SET_COOKIE, cookie);
    // A cache may store a response that says nothing of caching (RFC 9111, section 4.2.2).
    make_private(response);
}

/// Lets only the client's own cache store the response, for as long as the app said.
pub fn make_private(response: &mut HeaderMap) {
    remove_where(response, is_for_cdn);
    if forbids_sharing(response, &CACHE_CONTROL) {
        return;
    }
    let others =
        tokens(response, &CACHE_CONTROL).filter(|token| !token.eq_ignore_ascii_case(b"public"));
    let directives: Vec<_> = others.chain([&b"private"[..]]).collect();
    if let Ok(line) = HeaderValue::from_bytes(&directives.join(&b", "[..])) {
        response.insert(CACHE_CONTROL, line);
    }
}

/// Lets no cache store the response, whatever the app said.
pub fn forbid_storing(response: &mut HeaderMap) {
    remove_where(response, |name| name == EXPIRES || is_for_cdn(name));
    response.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
}

/// Whether the app says that a shared cache may reuse the response.
fn is_public(response: &HeaderMap) -> bool {
    if response.keys().any(|name| is_for_cdn(name.as_str()) && !forbids_sharing(response, name)) {
        return true;
    }
    if forbids_sharing(response, &CACHE_CONTROL) {
        return false;
    }
    if has_token(response, &CACHE_CONTROL, "public") || seconds(response, "s-maxage").is_some() {
        return true;
    }
    match seconds(response, "max-age") {
        Some(seconds) => seconds > 0,
        None => response.get(EXPIRES).is_some_and(is_in_future),
    }
}

fn forbids_sharing(response: &HeaderMap, name: &HeaderName) -> bool {
    has_token(response, name, "private") || has_token(response, name, "no-store")
}

/// The headers that a CDN or nginx obeys in place of `Cache-Control`.
fn is_for_cdn(name: &str) -> bool {
    name.ends_with("-cache-control")
        || matches!(name, "surrogate-control" | "edge-control" | "x-accel-expires")
}

/// The value of a directive of `Cache-Control`, such as `max-age=60`.
fn seconds(response: &HeaderMap, directive: &str) -> Option<u64> {
    tokens(response, &CACHE_CONTROL).find_map(|token| {
        let (name, value) = str::from_utf8(token).ok()?.split_once('=')?;
        let seconds = value.trim().trim_matches('"').parse().ok()?;
        name.trim().eq_ignore_ascii_case(directive).then_some(seconds)
    })
}

/// A value that is no date, such as `0`, stands for the past.
fn is_in_future(date: &HeaderValue) -> bool {
    let parsed = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date.as_bytes());
    parsed.is_ok_and(|time| time > jiff::Timestamp::now())
}
