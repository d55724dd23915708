//! Takes the credentials out of a request that is to be kept for replay.

use cutover_plan::analysis::{looks_like_token, may_hold_secret};
use hyper::Request;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

const MAX_TARGET: usize = 1024;
const MAX_VALUE: usize = 256;
/// Any header may hold a credential, so only those are kept that choose a page and its form.
const KEPT_HEADERS: [&str; 11] = [
    "host",
    "accept",
    "accept-encoding",
    "accept-language",
    "user-agent",
    "hx-request",
    "x-requested-with",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-prefix",
    "x-forwarded-proto",
];
/// Parts of the names of query parameters.
const SECRET_WORDS: [&str; 20] = [
    "auth", "code", "cred", "csrf", "hash", "hmac", "jwt", "key", "nonce", "otp", "pass", "pin",
    "preview", "pw", "secret", "sess", "sid", "sig", "ticket", "token",
];

fn is_secret_parameter(pair: &str) -> bool {
    let pair = percent_decode_str(pair).decode_utf8_lossy();
    let (name, value) = pair.split_once('=').unwrap_or(("", &*pair));
    let name = name.to_ascii_lowercase();
    // A value with `=` is a URL with a query of its own, or base64.
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || value.contains(['=', '@'])
        || looks_like_token(value)
}

pub fn has_secret_query(head: &Parts) -> bool {
    head.uri.query().is_some_and(|query| query.split('&').any(is_secret_parameter))
}

/// None if the path itself may be a credential, or is too long to keep.
///
/// Every byte is copied. A clone would share the buffer of the whole head, with its cookies.
pub fn without_credentials(head: &Parts) -> Option<Parts> {
    let mut target = head.uri.path().to_owned();
    if may_hold_secret(&target) {
        return None;
    }
    let pairs = head.uri.query().into_iter().flat_map(|query| query.split('&'));
    for (index, pair) in pairs.filter(|pair| !is_secret_parameter(pair)).enumerate() {
        target.extend([if index == 0 { "?" } else { "&" }, pair]);
    }
    if target.len() > MAX_TARGET {
        return None;
    }
    let mut request = Request::builder().method(head.method.clone()).uri(target);
    for name in KEPT_HEADERS {
        if let Some(value) = head.headers.get(name).filter(|value| value.len() <= MAX_VALUE) {
            request = request.header(name, HeaderValue::from_bytes(value.as_bytes()).ok()?);
        }
    }
    Some(request.body(()).ok()?.into_parts().0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(target: &str) -> Option<Parts> {
        let mut request = Request::get(target).header("host", "a.test");
        for name in ["cookie", "authorization", "x-api-key", "x-forwarded-user", "referer"] {
            request = request.header(name, "private");
        }
        without_credentials(&request.body(()).unwrap().into_parts().0)
    }

    #[test]
    fn what_is_kept_has_no_credentials() {
        assert_eq!(Vec::from_iter(kept("/").unwrap().headers.keys()), ["host"]);
        for (target, expected) in [
            ("/search?q=red+shoes&page=2", Some("/search?q=red+shoes&page=2")),
            ("/a?access_token=x&page=2&API_KEY=y&%70assword=z", Some("/a?page=2")),
            ("/a?t=9f8e7d6c5b4a39281706&next=%2Fb%3Fk%3D1&9f8e7d6c5b4a39281706", Some("/a")),
            ("/reset/481516", None),
            ("/share/9f8e7d6c5b4a39281706", None),
        ] {
            assert_eq!(kept(target).map(|head| head.uri.to_string()).as_deref(), expected);
        }
    }
}
