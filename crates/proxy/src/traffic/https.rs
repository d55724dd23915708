//! What a route with HTTPS answers itself on plain HTTP: ACME's challenges, and the redirect.

use cutover_spec::{Listen, Tls};
use hyper::header::{CONTENT_TYPE, HeaderValue, LOCATION};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};

use super::body::Download;
use super::client::Client;
use super::{headers, origin};
use crate::routing::{Entrance, ServiceId, bare_name};

const CHALLENGES: &str = "/.well-known/acme-challenge/";

/// A challenge is for a name, whichever paths its services have. None for any other request.
pub fn challenge<B>(client: &Client, request: &Request<B>) -> Option<Response<Download>> {
    let token = token(request.uri().path()).filter(|_| !client.is_tls)?;
    let Entrance::Public(listen) = client.entrance else { return None };
    let table = client.worker.routing.table();
    let name = bare_name(headers::named_host(request));
    let thumbprint = table.sharing(listen, &name).iter().find_map(|service| {
        let https = service.https.as_ref()?;
        https.thumbprints.get(&*name).or(https.thumbprint.as_ref())
    })?;
    let mut response = Response::new(Download::text(format!("{token}.{thumbprint}")));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    Some(response)
}

/// The redirect to HTTPS. None for a request that goes on.
pub fn answer(
    client: &Client,
    service: ServiceId,
    host: &str,
    request: &Parts,
) -> Option<Response<Download>> {
    let Entrance::Public(listen) = client.entrance else { return None };
    let routing = &client.worker.routing;
    let table = routing.table();
    if client.is_tls || !table.has_https() {
        return None;
    }

    let https = table.get(service)?.https.as_ref()?;
    // A name that was served in clear has no certificate until its order succeeds, and a redirect would
    // take it down. The listener may have one for it meanwhile that does not fit, from a neighbour.
    let name = bare_name(host);
    let is_on_order = https.acme.is_some() && !https.certificates.iter().any(|it| it.covers(&name));
    let secure = Listen { port: https.port, ..listen };
    let is_secured = https.temporary.contains(&*name)
        || (!is_on_order && routing.tls.has_certificate(secure, &name));
    (https.redirect && is_secured && !origin::is_https(&request.headers)).then(|| {
        redirect(request, true, &name, Some(https.port).filter(|it| *it != Tls::PUBLIC_PORT))
    })
}

/// It is echoed, so it may hold nothing but base64url.
fn token(path: &str) -> Option<&str> {
    let token = path.strip_prefix(CHALLENGES)?;
    let is_known = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (!token.is_empty() && token.bytes().all(is_known)).then_some(token)
}

/// Sends the client to the same path at another origin.
pub fn redirect(
    request: &Parts,
    is_https: bool,
    name: &str,
    port: Option<u16>,
) -> Response<Download> {
    let is_known = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    let scheme = if is_https { "https" } else { "http" };
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let path = request.uri.path_and_query().map(|it| it.as_str());
    let path = path.filter(|path| path.starts_with('/')).unwrap_or("/");
    let location = HeaderValue::try_from(format!("{scheme}://{name}{port}{path}")).ok();
    let Some(location) = location.filter(|_| !name.is_empty() && name.bytes().all(is_known)) else {
        return super::refusal::Refusal::BadHost.response();
    };
    let mut response = Response::new(Download::text(""));
    // After a 301 a client may turn a POST into a GET.
    *response.status_mut() = match request.method {
        Method::GET | Method::HEAD => StatusCode::MOVED_PERMANENTLY,
        _ => StatusCode::PERMANENT_REDIRECT,
    };
    response.headers_mut().insert(LOCATION, location);
    response
}
