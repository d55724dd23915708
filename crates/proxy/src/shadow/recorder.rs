//! Takes note of a route's answered requests: keeps some for replay, and has them copied in a shadow step.

use std::sync::Arc;
use std::time::Instant;

use cutover_plan::analysis::shadow::Answer;
use cutover_plan::analysis::{grants_access, path_pattern};
use cutover_spec::below;
use hyper::Method;
use hyper::header::UPGRADE;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

use super::SHADOW_HEADER;
use super::redact::has_secret_query;
use super::registry::ServiceShadow;
use super::session::LiveRequest;

/// Only a route whose file asks for copies has one.
pub struct Recorder {
    pub(super) shadow: Arc<ServiceShadow>,
    pub(super) excluded: Vec<String>,
}

impl Recorder {
    /// For a request with no body, as the app got it. It never waits: what finds no room is left out.
    pub fn record(&self, head: &Parts, answer: Answer) {
        // A scanner's misses would take the place of real pages.
        let is_page = answer.is_served() || answer.is_error();
        if !is_page || !self.may_repeat(head) {
            return;
        }
        let pattern = path_pattern(head.uri.path());
        if answer.is_served()
            && let Ok(mut kept) = self.shadow.kept.try_lock()
        {
            kept.offer(&pattern, head, Instant::now());
        }
        let session = self.shadow.session.load();
        // A token may work only once, and a second use of an OAuth code revokes what the first gave.
        if let Some(session) = &*session
            && let Ok(room) = session.live.try_reserve()
            && !has_secret_query(head)
        {
            room.send(LiveRequest { pattern, head: head.clone(), answer });
        }
    }

    fn may_repeat(&self, head: &Parts) -> bool {
        let path = head.uri.path();
        let is_excluded = |prefix: &String| {
            below(prefix, path).is_some()
                || below(prefix, &percent_decode_str(path).decode_utf8_lossy()).is_some()
        };
        (head.method == Method::GET || head.method == Method::HEAD)
            && !head.headers.contains_key(UPGRADE)
            && !head.headers.contains_key(SHADOW_HEADER)
            && !self.excluded.iter().any(is_excluded)
            && !grants_access(path)
    }
}
