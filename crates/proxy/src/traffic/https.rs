//! What a route with HTTPS answers itself on plain HTTP: ACME's challenges, and the redirect.

use cutover_spec::{Listen, Tls};
use hyper::header::{CONTENT_TYPE, HeaderValue, LOCATION};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};

use super::body::Download;
use super::client::Client;
use super::origin;
use crate::routing::{Entrance, bare_name};

const CHALLENGES: &str = "/.well-known/acme-challenge/";

/// None for a request that goes to the app.
pub fn answer(client: &Client, host: &str, request: &Parts) -> Option<Response<Download>> {
    let Entrance::Public(listen) = client.entrance else { return None };
    let routing = &client.worker.routing;
    let table = routing.table();
    if client.is_tls || !table.has_https() {
        return None;
    }

    let https = table.find(&client.entrance, host)?.https.as_ref()?;
    if let Some((token, thumbprint)) = token(request).zip(https.thumbprint.as_ref()) {
        let mut response = Response::new(Download::text(format!("{token}.{thumbprint}")));
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        return Some(response);
    }
    // Until a name has its certificate, a redirect would take it down.
    let name = bare_name(host);
    let secure = Listen { port: https.port, ..listen };
    (https.redirect
        && !origin::is_https(&request.headers)
        && routing.tls.has_certificate(secure, &name))
    .then(|| redirect(request, &name, https.port))
}

/// It is echoed, so it may hold nothing but base64url.
fn token(request: &Parts) -> Option<&str> {
    let token = request.uri.path().strip_prefix(CHALLENGES)?;
    let is_known = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (!token.is_empty() && token.bytes().all(is_known)).then_some(token)
}

fn redirect(request: &Parts, name: &str, port: u16) -> Response<Download> {
    let is_known = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    let port = if port == Tls::PUBLIC_PORT { String::new() } else { format!(":{port}") };
    let path = request.uri.path_and_query().map(|it| it.as_str());
    let path = path.filter(|path| path.starts_with('/')).unwrap_or("/");
    let location = HeaderValue::try_from(format!("https://{name}{port}{path}")).ok();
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
