//! What a route's rules do to a public request and its response. A route with none never gets here.

mod assets;
mod auth;
mod compression;
mod file;
mod gzip;
mod path;
mod sticky;

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};

use self::compression::Wish;
pub use self::file::FileBody;
pub use self::gzip::Gzip;
use super::body::Download;
use super::refusal::Refusal;
use super::{caching, https, origin};
use crate::routing::{Mark, Rules, bare_name};

pub enum Ruling {
    Answer(Response<Download>),
    Pass(Box<Passage>),
}

/// What must be remembered of a request until the app has answered it.
pub struct Passage {
    rules: Arc<Rules>,
    /// The replica that its cookie names.
    pub mark: Option<Mark>,
    is_https: bool,
    compression: Option<Wish>,
}

/// Assets come before maintenance, so that its page can use them.
pub async fn apply(rules: Arc<Rules>, host: &str, head: &mut Parts) -> Result<Ruling, Refusal> {
    let given = &rules.given;
    let is_https = origin::is_https(&head.headers);
    if let Some(name) = given.canonical_host.as_ref().filter(|name| **name != bare_name(host)) {
        let port = host.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        return Ok(Ruling::Answer(https::redirect(head, is_https, name, port)));
    }
    if let Some(logins) = &given.logins {
        auth::check(logins, &mut head.headers)?;
    }
    let compression = given.compresses.then(|| Wish::of(head));
    if let Some(response) = assets::answer(&rules, head).await {
        return Ok(Ruling::Answer(compress(compression, response)));
    }
    if let Some(page) = &rules.maintenance_page {
        let mut response = Response::new(Download::text(""));
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        return Ok(Ruling::Answer(with_page(response, page.clone())));
    }
    if given.strips_path {
        path::strip(&given.path, head)?;
    }
    let mark = given.is_sticky.then(|| sticky::read(&rules, &head.headers)).flatten();
    Ok(Ruling::Pass(Box::new(Passage { rules, mark, is_https, compression })))
}

impl Passage {
    pub fn finish(self, mut response: Response<Download>, answered: Mark) -> Response<Download> {
        // A shared cache would give a `public` answer to clients with no password, and the app cannot know.
        if self.rules.given.logins.is_some() {
            caching::make_private(response.headers_mut());
        }
        if self.rules.given.is_sticky && self.mark != Some(answered) {
            sticky::set(&self.rules, answered, self.is_https, response.headers_mut());
        }
        compress(self.compression, response)
    }
}

fn compress(wish: Option<Wish>, response: Response<Download>) -> Response<Download> {
    match wish {
        Some(wish) => wish.apply(response),
        None => response,
    }
}

/// The proxy's own answer, with the service's page for it where there is one.
pub fn refuse(refusal: Refusal, rules: Option<&Rules>) -> Response<Download> {
    let response = refusal.response();
    match rules.and_then(|rules| rules.page(response.status())) {
        Some(page) => with_page(response, page),
        None => response,
    }
}

fn with_page(mut response: Response<Download>, page: Bytes) -> Response<Download> {
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.map(|_| Download::text(page))
}
