//! What the agent has not yet fetched for its charts. Counters stay here after their revision has
//! gone, or a release that was undone between two fetches would leave no trace.

use std::sync::Arc;

use cutover_plan::tally::RequestStats;
use cutover_spec::{Revision, ServiceName};

use crate::routing::Counters;

/// For an agent that never fetches.
const MAX_UNUSED: usize = 100;

/// Each with its reading at the last fetch.
#[derive(Default)]
pub struct Harvest(Vec<(Arc<Counters>, RequestStats)>);

fn is_used((counters, _): &(Arc<Counters>, RequestStats)) -> bool {
    Arc::strong_count(counters) > 1
}

impl Harvest {
    pub fn plant(&mut self, counters: Counters) -> Arc<Counters> {
        if self.0.iter().filter(|it| !is_used(it)).count() >= MAX_UNUSED {
            self.0.retain(is_used);
        }
        let counters = Arc::new(counters);
        if counters.revision != Revision::of_peers() {
            self.0.push((counters.clone(), RequestStats::default()));
        }
        counters
    }

    pub fn reap(&mut self) -> Vec<(ServiceName, Revision, RequestStats)> {
        let mut grown = Vec::new();
        self.0.retain_mut(|entry| {
            let (stays, (counters, before)) = (is_used(entry), entry);
            let now = counters.read();
            grown.push((counters.service.clone(), counters.revision.clone(), now.since(before)));
            *before = now;
            stays
        });
        grown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_is_reaped_once_even_after_its_revision_has_gone() {
        let mut harvest = Harvest::default();
        let counters =
            harvest.plant(Counters::new("a.b.c".parse().unwrap(), "v1".parse().unwrap()));
        let mut failed = || Vec::from_iter(harvest.reap().iter().map(|it| it.2.failed));
        counters.count_failure();
        assert_eq!([failed(), failed()], [[1], [0]]);
        counters.count_failure();
        drop(counters);
        assert_eq!([failed(), failed()], [vec![1], vec![]]);
    }
}
