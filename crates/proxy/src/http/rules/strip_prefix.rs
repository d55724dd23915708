//! Removes a route's prefix from a request's path.

use cutover_spec::below;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;

use crate::message::ProxyError;

const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

/// The app is told the prefix, which it needs for its links and redirects.
pub fn strip(prefix: &str, head: &mut Parts) -> Result<(), ProxyError> {
    let rest = below(prefix, head.uri.path()).ok_or(ProxyError::AmbiguousPath)?;
    let path = if rest.is_empty() { "/" } else { rest };
    let target = match head.uri.query() {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    head.uri = target.try_into().map_err(|_| ProxyError::AmbiguousPath)?;
    let prefix = HeaderValue::from_str(prefix).map_err(|_| ProxyError::AmbiguousPath)?;
    head.headers.insert(FORWARDED_PREFIX, prefix);
    Ok(())
}
