//! The token and the cookies by which a request finds its side of a trial.

use std::sync::Arc;

use hyper::header::{COOKIE, HeaderMap, HeaderName};
use hyper::http::request;

use super::caching;
use super::client::Client;
use crate::routing::{Placement, ServiceId, Side, Target, Trial};

const PREVIEW_HEADER: HeaderName = HeaderName::from_static("cutover-preview");
/// Of both the cookie and the query parameter.
const PREVIEW_NAME: &str = "cutover_preview";
const ATTRIBUTES: &str = "Path=/; HttpOnly; SameSite=Lax";
const SIDE_SECONDS: u32 = 3600;

pub struct Placed {
    pub placement: Placement,
    needs_cookie: bool,
}

/// Takes the preview header out, whether or not there is a trial.
pub fn place(client: &Client, service: ServiceId, head: &mut request::Parts) -> Placed {
    let placed = match client.worker.routing.table().trial(service) {
        Some(trial) => place_in(trial.clone(), head),
        None => Placed { placement: Placement::Plain, needs_cookie: false },
    };
    head.headers.remove(PREVIEW_HEADER);
    placed
}

fn place_in(trial: Arc<Trial>, head: &request::Parts) -> Placed {
    if let Some(token) = &trial.preview_token {
        // Hashes compare in constant time, whatever the length of a guess.
        let is_token = |guess: &[u8]| blake3::hash(guess) == blake3::hash(token.as_bytes());
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let is_in_query = values(query, b'&', PREVIEW_NAME).any(is_token);
        if is_in_query
            || head.headers.get_all(PREVIEW_HEADER).iter().any(|it| is_token(it.as_bytes()))
            || cookies(&head.headers, PREVIEW_NAME).any(is_token)
        {
            return Placed { placement: Placement::Preview(trial), needs_cookie: is_in_query };
        }
    }
    if !trial.is_splitting() {
        return Placed { placement: Placement::Side(trial, Side::Main), needs_cookie: false };
    }
    let kept = cookies(&head.headers, &cookie_name(&trial)).find_map(|it| read_side(&trial, it));
    let side = kept.unwrap_or_else(|| trial.next_side());
    Placed { placement: Placement::Side(trial, side), needs_cookie: kept.is_none() }
}

impl Placed {
    /// Keeps a preview out of caches, and sets the cookie. That names the side that answered, since
    /// that is the one whose page the browser has.
    pub fn mark_response(&self, answered: &Target, response: &mut HeaderMap) {
        if let Placement::Preview(_) = self.placement {
            caching::forbid_storing(response);
        }
        let cookie = match &self.placement {
            _ if !self.needs_cookie => return,
            Placement::Preview(trial) => {
                let Some(token) = &trial.preview_token else { return };
                format!("{PREVIEW_NAME}={token}; {ATTRIBUTES}")
            }
            Placement::Side(trial, _) if trial.is_splitting() => {
                let (name, revision) = (cookie_name(trial), &trial.counters.revision);
                let side = if answered.counters.revision == *revision { "trial" } else { "main" };
                format!("{name}={revision}.{side}; {ATTRIBUTES}; Max-Age={SIDE_SECONDS}")
            }
            Placement::Side(..) | Placement::Plain => return,
        };
        caching::set_cookie(response, cookie);
    }
}

/// A browser sends a host's cookies to all of its ports, where other services may be.
fn cookie_name(trial: &Trial) -> String {
    format!("cutover_{}", trial.counters.service)
}

fn read_side(trial: &Trial, value: &[u8]) -> Option<Side> {
    match value.strip_prefix(trial.counters.revision.as_str().as_bytes())? {
        b".main" => Some(Side::Main),
        b".trial" => Some(Side::Trial),
        _ => None,
    }
}

pub fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    headers.get_all(COOKIE).into_iter().flat_map(move |line| values(line.as_bytes(), b';', name))
}

/// The values of `name` in a list of `name=value`.
fn values<'a>(list: &'a [u8], separator: u8, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    list.split(move |byte| *byte == separator)
        .filter_map(move |pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_found_after_any_others() {
        cutover_testkit::fuzz::bytes(500, &["a=b; own=1;c; xown=2; d=\"e;f\""], |others| {
            let Ok(line) =
                hyper::header::HeaderValue::from_bytes(&[others, b"; own=last"].concat())
            else {
                return;
            };
            let headers = HeaderMap::from_iter([(COOKIE, line)]);
            assert_eq!(cookies(&headers, "own").last(), Some(&b"last"[..]));
        });
    }
}
