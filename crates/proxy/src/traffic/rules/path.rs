//! Taking a route's prefix off a request's path.

use cutover_spec::below;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;

use crate::traffic::refusal::Refusal;

const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

/// The app is told the prefix, which it needs for its links and redirects.
pub fn strip(prefix: &str, head: &mut Parts) -> Result<(), Refusal> {
    let rest = below(prefix, head.uri.path()).ok_or(Refusal::UnclearPath)?;
    let path = if rest.is_empty() { "/" } else { rest };
    let target = match head.uri.query() {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    head.uri = target.try_into().map_err(|_| Refusal::UnclearPath)?;
    let prefix = HeaderValue::from_str(prefix).map_err(|_| Refusal::UnclearPath)?;
    head.headers.insert(FORWARDED_PREFIX, prefix);
    Ok(())
}
