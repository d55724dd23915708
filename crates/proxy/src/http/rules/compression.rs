//! Decides which responses are compressed, and adjusts their headers.

use hyper::body::Body;
use hyper::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE,
    ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH, VARY,
};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use crate::http::response_body::{ProxyResponse, ResponseBody};
use crate::message::{Gzip, has_token, tokens};

/// Anything shorter fits in one packet as it is.
const MIN_LENGTH: u64 = 1024;
const DIGESTS: [&str; 4] = ["content-md5", "digest", "content-digest", "repr-digest"];

/// What a request's headers allow.
pub struct AcceptedEncoding {
    accepts_gzip: bool,
    /// The client has a cached copy with a weak ETag, as compressed copies have.
    has_weak_copy: bool,
}

impl AcceptedEncoding {
    pub fn of(request: &Parts) -> Self {
        Self {
            accepts_gzip: request.method != Method::HEAD && accepts_gzip(&request.headers),
            has_weak_copy: tokens(&request.headers, &IF_NONE_MATCH)
                .any(|tag| tag.starts_with(b"W/")),
        }
    }

    pub fn apply(self, mut response: ProxyResponse) -> ProxyResponse {
        let (status, length) = (response.status(), response.body().size_hint().exact());
        let headers = response.headers_mut();
        if status == StatusCode::NOT_MODIFIED {
            // A cache finds its copy by this tag, and replaces the copy's `Vary` with this one.
            vary(headers);
            if self.accepts_gzip && self.has_weak_copy {
                weaken_tag(headers);
            }
            return response;
        }
        if !may_compress(headers) {
            return response;
        }
        vary(headers);
        let is_whole = !matches!(status.as_u16(), 100..200 | 204 | 205 | 206 | 416);
        if !self.accepts_gzip || !is_whole || length.is_some_and(|length| length < MIN_LENGTH) {
            return response;
        }
        weaken_tag(headers);
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        // These describe the uncompressed bytes.
        for name in DIGESTS.into_iter().chain([CONTENT_LENGTH.as_str(), ACCEPT_RANGES.as_str()]) {
            headers.remove(name);
        }
        response.map(|body| ResponseBody::Gzip(Box::new(Gzip::new(body))))
    }
}

fn accepts_gzip(request: &HeaderMap) -> bool {
    let weight_of = |wanted: &str| {
        tokens(request, &ACCEPT_ENCODING).find_map(|item| {
            let item = str::from_utf8(item).ok()?;
            let (coding, weight) = item.split_once(';').unwrap_or((item, "q=1"));
            let weight =
                weight.split_once('=').and_then(|(_, number)| number.trim().parse::<f32>().ok());
            coding.trim().eq_ignore_ascii_case(wanted).then(|| weight.unwrap_or(0.0))
        })
    };
    weight_of("gzip").or_else(|| weight_of("*")).is_some_and(|weight| weight > 0.0)
}

fn may_compress(response: &HeaderMap) -> bool {
    let kind = response.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let kind = kind.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    is_compressible(&kind)
        && !response.contains_key(CONTENT_ENCODING)
        && !has_token(response, &CACHE_CONTROL, "no-transform")
}

fn is_compressible(kind: &str) -> bool {
    match kind.split_once('/') {
        Some(("text", subtype)) => subtype != "event-stream",
        // Their messages are framed, and a client reads each as it comes.
        Some((_, subtype)) if subtype.starts_with("grpc") || subtype.starts_with("connect+") => {
            false
        }
        Some(("application", "json" | "javascript" | "x-javascript" | "xml" | "wasm")) => true,
        Some(("font", "ttf" | "otf")) => true,
        _ => kind.ends_with("+json") || kind.ends_with("+xml"),
    }
}

fn vary(response: &mut HeaderMap) {
    if !has_token(response, &VARY, "accept-encoding") && !has_token(response, &VARY, "*") {
        response.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}

/// A strong ETag promises identical bytes, and would let a client join ranges of both encodings.
fn weaken_tag(response: &mut HeaderMap) {
    if let Some(tag) = response.get_mut(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"))
        && let Ok(weak) = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())
    {
        *tag = weak;
    }
}
