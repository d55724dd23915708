//! Runs a route's rules in order, on a request and then on its response.

use std::sync::Arc;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;

use super::compression::AcceptedEncoding;
use super::{assets, basic_auth, sticky, strip_prefix};
use crate::http::response_body::{ProxyResponse, ResponseBody};
use crate::http::responses;
use crate::message::{ProxyError, caching, forwarded};
use crate::routing::{Rules, StickyId, normalize_host};

pub enum RulesOutcome {
    Respond(ProxyResponse),
    Forward(Box<ResponseRules>),
}

/// The rules that remain to be applied to the app's response.
pub struct ResponseRules {
    rules: Arc<Rules>,
    /// The replica that the request's sticky cookie names.
    pub sticky_id: Option<StickyId>,
    is_https: bool,
    compression: Option<AcceptedEncoding>,
}

/// Assets come before maintenance, so that the maintenance page can use them.
pub async fn apply_rules(
    rules: Arc<Rules>,
    host: &str,
    head: &mut Parts,
) -> Result<RulesOutcome, ProxyError> {
    let config = &rules.config;
    let is_https = forwarded::is_https(&head.headers);
    if let Some(name) = config.canonical_host.as_ref().filter(|name| **name != normalize_host(host))
    {
        let port = host.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        return Ok(RulesOutcome::Respond(responses::redirect(head, is_https, name, port)));
    }
    if let Some(logins) = &config.logins {
        basic_auth::check(logins, &mut head.headers)?;
    }
    let compression = config.compresses.then(|| AcceptedEncoding::of(head));
    if let Some(response) = assets::answer(&rules, head).await {
        return Ok(RulesOutcome::Respond(compress(compression, response)));
    }
    if let Some(page) = &rules.maintenance_page {
        let response = responses::text(StatusCode::SERVICE_UNAVAILABLE, [], "");
        return Ok(RulesOutcome::Respond(with_page(response, page.clone())));
    }
    if config.strips_path {
        strip_prefix::strip(&config.path, head)?;
    }
    let sticky_id = if config.is_sticky { sticky::read(&rules, &head.headers) } else { None };
    Ok(RulesOutcome::Forward(Box::new(ResponseRules { rules, sticky_id, is_https, compression })))
}

impl ResponseRules {
    pub fn finish(self, mut response: ProxyResponse, served_by: StickyId) -> ProxyResponse {
        // A shared cache would give a `public` response to clients that have no password.
        if self.rules.config.logins.is_some() {
            caching::make_private(response.headers_mut());
        }
        if self.rules.config.is_sticky && self.sticky_id != Some(served_by) {
            sticky::set(&self.rules, served_by, self.is_https, response.headers_mut());
        }
        compress(self.compression, response)
    }
}

fn compress(accepted: Option<AcceptedEncoding>, response: ProxyResponse) -> ProxyResponse {
    match accepted {
        Some(accepted) => accepted.apply(response),
        None => response,
    }
}

/// The response to an error, with the service's own page for its status if there is one.
pub fn error_page(error: ProxyError, rules: Option<&Rules>) -> ProxyResponse {
    let response = responses::error(error);
    match rules.and_then(|rules| rules.error_pages.get(&response.status())) {
        Some(page) => with_page(response, page.clone()),
        None => response,
    }
}

fn with_page(mut response: ProxyResponse, page: Bytes) -> ProxyResponse {
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.map(|_| ResponseBody::text(page))
}
