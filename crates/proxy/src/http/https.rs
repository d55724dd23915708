//! Answers ACME challenges, and redirects plain HTTP to HTTPS.

use cutover_spec::{Listen, Tls};
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};

use super::client::Client;
use super::response_body::ProxyResponse;
use super::responses;
use crate::message::{forwarded, headers};
use crate::routing::{Entrypoint, ServiceId, normalize_host};

const CHALLENGES: &str = "/.well-known/acme-challenge/";

/// Answers an HTTP-01 challenge for a host name, whatever paths its services have.
pub fn acme_challenge<B>(client: &Client, request: &Request<B>) -> Option<ProxyResponse> {
    let token = token(request.uri().path())?;
    if client.remote.is_tls {
        return None;
    }
    let Entrypoint::Public(listen) = client.entrypoint else { return None };
    let table = client.worker.routing.table();
    let name = normalize_host(headers::requested_host(request));
    let thumbprint = table.services_of_host(listen, &name).iter().find_map(|service| {
        let https = service.https.as_ref()?;
        https.thumbprints.get(&*name).or(https.thumbprint.as_ref())
    })?;
    Some(responses::text(
        StatusCode::OK,
        [(CONTENT_TYPE, "text/plain")],
        format!("{token}.{thumbprint}"),
    ))
}

/// Returns the redirect to HTTPS, if the request needs one.
pub fn redirect(
    client: &Client,
    service: ServiceId,
    host: &str,
    request: &Parts,
) -> Option<ProxyResponse> {
    let Entrypoint::Public(listen) = client.entrypoint else { return None };
    let routing = &client.worker.routing;
    let table = routing.table();
    if client.remote.is_tls || !table.has_https {
        return None;
    }

    let https = table.get(service)?.https.as_ref()?;
    // A name that was served over plain HTTP has no certificate until its order succeeds, and a
    // redirect would take it down. Another service's certificate on the listener does not count.
    let name = normalize_host(host);
    let is_on_order = https.acme.is_some()
        && !https.certificates.iter().any(|certificate| certificate.covers(&name));
    let secure = Listen { port: https.port, ..listen };
    let is_secured = https.temporary.contains(&*name)
        || (!is_on_order && routing.tls.has_certificate(secure, &name));
    if !https.redirect || !is_secured || forwarded::is_https(&request.headers) {
        return None;
    }
    let port = (https.port != Tls::PUBLIC_PORT).then_some(https.port);
    Some(responses::redirect(request, true, &name, port))
}

/// The token is echoed, so only base64url is allowed.
fn token(path: &str) -> Option<&str> {
    let token = path.strip_prefix(CHALLENGES)?;
    let is_known = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (!token.is_empty() && token.bytes().all(is_known)).then_some(token)
}
