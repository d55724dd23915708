//! Builds the responses that the proxy makes itself: texts, errors and redirects.

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, LOCATION, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};

use super::response_body::{ProxyResponse, ResponseBody};
use crate::message::ProxyError;

pub fn text<const N: usize>(
    status: StatusCode,
    headers: [(HeaderName, &'static str); N],
    body: impl Into<Bytes>,
) -> ProxyResponse {
    let mut response = Response::new(ResponseBody::text(body));
    *response.status_mut() = status;
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub fn error(error: ProxyError) -> ProxyResponse {
    let (status, message) = error.status_and_text();
    let mut response = text(status, [(CONTENT_TYPE, "text/plain; charset=utf-8")], message);
    if error == ProxyError::Unauthorized {
        let challenge = HeaderValue::from_static(r#"Basic realm="Restricted", charset="UTF-8""#);
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

/// Sends the client to the same path at another origin.
pub fn redirect(request: &Parts, is_https: bool, name: &str, port: Option<u16>) -> ProxyResponse {
    let is_known = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    let scheme = if is_https { "https" } else { "http" };
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let path = request.uri.path_and_query().map(|path| path.as_str());
    let path = path.filter(|path| path.starts_with('/')).unwrap_or("/");
    let location = HeaderValue::try_from(format!("{scheme}://{name}{port}{path}")).ok();
    let Some(location) = location.filter(|_| !name.is_empty() && name.bytes().all(is_known)) else {
        return error(ProxyError::BadHost);
    };
    // After a 301 a client may turn a POST into a GET.
    let status = match request.method {
        Method::GET | Method::HEAD => StatusCode::MOVED_PERMANENTLY,
        _ => StatusCode::PERMANENT_REDIRECT,
    };
    let mut response = text(status, [], "");
    response.headers_mut().insert(LOCATION, location);
    response
}
