//! Keeps a bounded spread of a route's recent requests in memory, for replay.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::HOST;
use hyper::http::request::Parts;

use super::redact::without_credentials;

const MAX_PATTERNS: usize = 100;
const EXAMPLES_PER_PATTERN: usize = 3;
/// A busy path takes one new example in this time, so that most of its requests cost only a lookup.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// By the pattern of their path.
#[derive(Default)]
pub struct KeptRequests(BTreeMap<String, Examples>);

struct Examples {
    /// The newest is last.
    requests: VecDeque<Arc<Parts>>,
    refreshed: Instant,
}

impl KeptRequests {
    pub fn offer(&mut self, pattern: &str, head: &Parts, now: Instant) {
        let is_fresh = |known: &Examples| now < known.refreshed + REFRESH_INTERVAL;
        if self.0.get(pattern).is_some_and(is_fresh) {
            return;
        }
        let Some(request) = without_credentials(head) else { return };
        if self.0.len() >= MAX_PATTERNS && !self.0.contains_key(pattern) {
            self.evict();
        }
        let new = || Examples { requests: VecDeque::new(), refreshed: now };
        let Examples { requests, refreshed } = self.0.entry(pattern.to_owned()).or_insert_with(new);
        requests.retain(|other| {
            other.uri != request.uri || other.headers.get(HOST) != request.headers.get(HOST)
        });
        if requests.len() >= EXAMPLES_PER_PATTERN {
            requests.pop_front();
        }
        requests.push_back(Arc::new(request));
        *refreshed = now;
    }

    /// Drops the oldest pattern of the section that has the most. So a crawler that reads all of
    /// `/blog` does not push `/pricing` out.
    fn evict(&mut self) {
        fn section(pattern: &str) -> &str {
            pattern.split('/').nth(1).unwrap_or_default()
        }
        let mut sizes = BTreeMap::<&str, usize>::new();
        for pattern in self.0.keys() {
            *sizes.entry(section(pattern)).or_default() += 1;
        }
        let victim = self.0.iter().max_by_key(|(pattern, examples)| {
            (sizes.get(section(pattern)).copied(), std::cmp::Reverse(examples.refreshed))
        });
        if let Some(pattern) = victim.map(|(pattern, _)| pattern.clone()) {
            self.0.remove(&pattern);
        }
    }

    /// Each with its pattern.
    pub fn all(&self) -> Vec<(String, Arc<Parts>)> {
        let mut all = Vec::new();
        for (pattern, examples) in &self.0 {
            all.extend(examples.requests.iter().rev().map(|head| (pattern.clone(), head.clone())));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use cutover_plan::analysis::path_pattern;

    use super::*;

    #[test]
    fn a_flood_of_one_section_leaves_the_others_and_stays_bounded() {
        let (mut kept, mut now) = (KeptRequests::default(), Instant::now());
        let flood = (0..1000).flat_map(|n| [format!("/blog/post{n}"), format!("/orders/{n}")]);
        for path in ["/pricing".to_owned()].into_iter().chain(flood) {
            now += REFRESH_INTERVAL;
            let head = hyper::Request::get(&path).body(()).unwrap().into_parts().0;
            kept.offer(&path_pattern(&path), &head, now);
        }
        let count = |wanted: &str| kept.all().iter().filter(|(path, _)| path == wanted).count();
        assert_eq!(["/pricing", "/orders/:id", "/blog/post999"].map(count), [1, 3, 1]);
        assert_eq!(kept.0.len(), MAX_PATTERNS);
    }
}
