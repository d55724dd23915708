//! Finds a request's service and applies its options. It never waits, so the table is read once.

use hyper::header::{HeaderValue, TRANSFER_ENCODING};
use hyper::http::request;

use super::client::Client;
use super::request_context::RequestContext;
use crate::message::{ProxyError, RequestBody, forwarded, headers};
use crate::routing::{Entrypoint, RouteMiss, ServiceId};
use crate::shadow::SHADOW_HEADER;

/// Rewrites the head for the app, and returns the request's `Host` and its service.
pub fn match_route(
    client: &Client,
    head: &mut request::Parts,
    body: &mut RequestBody,
    context: &mut RequestContext,
) -> Result<(HeaderValue, ServiceId), ProxyError> {
    if context.has_length && head.headers.contains_key(TRANSFER_ENCODING) {
        return Err(ProxyError::AmbiguousFraming);
    }
    let host = headers::take_host(head)?;
    let name = host.to_str().map_err(|_| ProxyError::BadHost)?;
    let table = client.worker.routing.table();
    let service =
        table.find(&client.entrypoint, name, head.uri.path()).map_err(|miss| match miss {
            RouteMiss::Unrouted => ProxyError::unrouted(&client.entrypoint),
            RouteMiss::AmbiguousPath => ProxyError::AmbiguousPath,
        })?;
    headers::for_app(head, &host, body, service.options.trusts(client.remote.ip))?;
    if let Entrypoint::Public(_) = client.entrypoint {
        context.rules.clone_from(&service.rules);
        // An app may skip work for a request that has it, so no client may send it.
        head.headers.remove(SHADOW_HEADER);
        // CGI-style servers treat `_` and `-` alike.
        head.headers.remove("cutover_shadow");
    }
    let address =
        forwarded::set_headers(&client.remote, &service.options, &host, &mut head.headers);
    context.set_service(service, name, address, head);
    if let Some(bytes) = service.options.request.body_size {
        body.limit(bytes)?;
    }
    Ok((host, service.id))
}
