//! The URL at which a balancer in front asks whether to send a service's requests to this host.

use std::sync::Arc;

use hyper::header::{CACHE_CONTROL, HeaderValue};
use hyper::{Request, Response, StatusCode};

use super::body::Download;
use super::client::Client;
use super::headers;
use crate::routing::Entrance;

/// Alone, it means the service of the request's host name, and of several the one with the shortest
/// prefix. Many balancers send no name, so `/` and a service's full name may follow.
const PATH: &str = "/.cutover/ready";

/// None for any other request.
pub fn answer<B>(client: &Client, request: &Request<B>) -> Option<Response<Download>> {
    let rest = request.uri().path().strip_prefix(PATH)?;
    let Entrance::Public(listen) = client.entrance else { return None };
    let table = client.worker.routing.table();
    let service = if rest.is_empty() {
        table.sharing(listen, headers::named_host(request)).last().map(Arc::as_ref)
    } else {
        rest.strip_prefix('/')?.parse().ok().and_then(|name| table.named(listen, &name))
    };
    let (status, text) = match service {
        None => (StatusCode::NOT_FOUND, "No such service is here.\n"),
        Some(service) if service.is_withdrawn => (StatusCode::SERVICE_UNAVAILABLE, "withdrawn\n"),
        Some(service) if service.targets.is_empty() => {
            (StatusCode::SERVICE_UNAVAILABLE, "No replica is ready.\n")
        }
        Some(_) => (StatusCode::OK, "ready\n"),
    };
    let mut response = Response::new(Download::text(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Some(response)
}
