//! Reports what was counted since the agent's last fetch, for its charts.
//!
//! Counters outlive their revision here, so one that is rolled back between fetches still shows.

use std::sync::Arc;

use cutover_plan::analysis::RequestStats;
use cutover_spec::{Revision, ServiceName};

use crate::routing::RevisionCounters;

/// Limits the memory if the agent never fetches.
const MAX_UNUSED: usize = 100;

/// The counters, each with its reading at the last fetch.
#[derive(Default)]
pub struct StatsDelta(Vec<(Arc<RevisionCounters>, RequestStats)>);

fn is_used((counters, _): &(Arc<RevisionCounters>, RequestStats)) -> bool {
    Arc::strong_count(counters) > 1
}

impl StatsDelta {
    pub fn register(&mut self, counters: RevisionCounters) -> Arc<RevisionCounters> {
        if self.0.iter().filter(|entry| !is_used(entry)).count() >= MAX_UNUSED {
            self.0.retain(is_used);
        }
        let counters = Arc::new(counters);
        if counters.revision != Revision::of_peers() {
            self.0.push((counters.clone(), RequestStats::default()));
        }
        counters
    }

    pub fn take(&mut self) -> Vec<(ServiceName, Revision, RequestStats)> {
        let mut deltas = Vec::new();
        self.0.retain_mut(|entry| {
            let (stays, (counters, before)) = (is_used(entry), entry);
            let now = counters.read();
            deltas.push((counters.service.clone(), counters.revision.clone(), now.since(before)));
            *before = now;
            stays
        });
        deltas
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_is_reported_once_even_after_its_revision_has_gone() {
        let mut stats_delta = StatsDelta::default();
        let counters = stats_delta
            .register(RevisionCounters::new("a.b.c".parse().unwrap(), "v1".parse().unwrap()));
        let mut failed = || {
            let deltas = stats_delta.take().into_iter();
            Vec::from_iter(
                deltas.map(|(.., new)| (new.failed, new.failed_paths.get("/a").copied())),
            )
        };
        let uri = hyper::Uri::from_static("/a?token=1");
        counters.count_failure(&uri);
        assert_eq!([failed(), failed()], [[(1, Some(1))], [(0, None)]]);
        counters.count_failure(&uri);
        drop(counters);
        assert_eq!([failed(), failed()], [vec![(1, Some(1))], vec![]]);
    }
}
