//! Chooses the stable or the canary track for a request, by preview token, cookie or traffic share.

use std::sync::Arc;

use hyper::header::{HeaderMap, HeaderName};
use hyper::http::request;

use super::client::Client;
use crate::message::{caching, cookies, pair_values};
use crate::routing::{Canary, ServiceId, Target, Track, TrackChoice};

const PREVIEW_HEADER: HeaderName = HeaderName::from_static("cutover-preview");
/// The name of both the cookie and the query parameter.
const PREVIEW_NAME: &str = "cutover_preview";
const ATTRIBUTES: &str = "Path=/; HttpOnly; SameSite=Lax";
const TRACK_COOKIE_SECONDS: u32 = 3600;

pub struct CanaryDecision {
    pub choice: TrackChoice,
    needs_cookie: bool,
}

/// Removes the preview header, whether or not there is a canary.
pub fn decide(client: &Client, service: ServiceId, head: &mut request::Parts) -> CanaryDecision {
    let decision = match client.worker.routing.table().canary(service) {
        Some(canary) => decide_track(canary.clone(), head),
        None => CanaryDecision { choice: TrackChoice::NoCanary, needs_cookie: false },
    };
    head.headers.remove(PREVIEW_HEADER);
    decision
}

fn decide_track(canary: Arc<Canary>, head: &request::Parts) -> CanaryDecision {
    if let Some(token) = &canary.preview_token {
        // Hashes compare in constant time, whatever the length of a guess.
        let is_token = |guess: &[u8]| blake3::hash(guess) == blake3::hash(token.as_bytes());
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let is_in_query = pair_values(query, b'&', PREVIEW_NAME).any(is_token);
        if is_in_query
            || head.headers.get_all(PREVIEW_HEADER).iter().any(|value| is_token(value.as_bytes()))
            || cookies(&head.headers, PREVIEW_NAME).any(is_token)
        {
            return CanaryDecision {
                choice: TrackChoice::Preview(canary),
                needs_cookie: is_in_query,
            };
        }
    }
    if !canary.is_splitting() {
        return CanaryDecision {
            choice: TrackChoice::Split(canary, Track::Stable),
            needs_cookie: false,
        };
    }
    let kept =
        cookies(&head.headers, &cookie_name(&canary)).find_map(|value| read_track(&canary, value));
    let track = kept.unwrap_or_else(|| canary.next_track());
    CanaryDecision { choice: TrackChoice::Split(canary, track), needs_cookie: kept.is_none() }
}

impl CanaryDecision {
    /// Keeps a preview out of caches, and sets the cookie. The cookie names the track that actually
    /// responded, since the browser now has that track's page.
    pub fn mark_response(&self, answered: &Target, response: &mut HeaderMap) {
        if let TrackChoice::Preview(_) = self.choice {
            caching::forbid_storing(response);
        }
        let cookie = match &self.choice {
            _ if !self.needs_cookie => return,
            TrackChoice::Preview(canary) => {
                let Some(token) = &canary.preview_token else { return };
                format!("{PREVIEW_NAME}={token}; {ATTRIBUTES}")
            }
            TrackChoice::Split(canary, _) if canary.is_splitting() => {
                let (name, revision) = (cookie_name(canary), &canary.counters.revision);
                let track = if answered.counters.revision == *revision { "trial" } else { "main" };
                format!("{name}={revision}.{track}; {ATTRIBUTES}; Max-Age={TRACK_COOKIE_SECONDS}")
            }
            TrackChoice::Split(..) | TrackChoice::NoCanary => return,
        };
        caching::set_cookie(response, cookie);
    }
}

/// A browser sends a host's cookies to all of its ports, where other services may be.
fn cookie_name(canary: &Canary) -> String {
    format!("cutover_{}", canary.counters.service)
}

fn read_track(canary: &Canary, value: &[u8]) -> Option<Track> {
    match value.strip_prefix(canary.counters.revision.as_str().as_bytes())? {
        b".main" => Some(Track::Stable),
        b".trial" => Some(Track::Canary),
        _ => None,
    }
}
