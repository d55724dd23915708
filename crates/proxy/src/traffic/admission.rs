//! Finds a request's service, and applies its settings. It never waits, so the table is read once.

use hyper::header::{HeaderValue, TRANSFER_ENCODING};
use hyper::http::request;

use super::client::Client;
use super::refusal::Refusal;
use super::upload::Upload;
use super::visit::Visit;
use super::{headers, origin};
use crate::routing::{Entrance, Miss, ServiceId};

/// Turns the head into the one for the app, and returns its `Host` and its service.
pub fn admit(
    client: &Client,
    head: &mut request::Parts,
    body: &mut Upload,
    visit: &mut Visit,
) -> Result<(HeaderValue, ServiceId), Refusal> {
    if visit.has_length && head.headers.contains_key(TRANSFER_ENCODING) {
        return Err(Refusal::Ambiguous);
    }
    let host = headers::take_host(head)?;
    let name = host.to_str().map_err(|_| Refusal::BadHost)?;
    let table = client.worker.routing.table();
    let service =
        table.find(&client.entrance, name, head.uri.path()).map_err(|miss| match miss {
            Miss::Unrouted => Refusal::unrouted(&client.entrance),
            Miss::UnclearPath => Refusal::UnclearPath,
        })?;
    headers::for_app(head, &host, body, service.options.trusts(client.peer))?;
    if let Entrance::Public(_) = client.entrance {
        visit.rules.clone_from(&service.rules);
    }
    let address = origin::declare(client, &service.options, &host, &mut head.headers);
    visit.assign(service, name, address, head);
    if let Some(bytes) = service.options.request.body_size {
        body.limit(bytes)?;
    }
    Ok((host, service.id))
}
