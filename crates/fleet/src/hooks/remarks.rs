//! What the agents are told for those who watch: no host knows its batch, or how the whole ended.

use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::rollout::{Annotation, Batch};
use futures_util::future::join_all;

use super::Crossing;
use crate::Error;

/// A host that is lost must not delay the command's end.
const PATIENCE: Duration = Duration::from_secs(1);

impl Crossing<'_> {
    pub(super) fn announce_batches(&self) {
        let batches = self.batches();
        for (batch, number) in batches.iter().zip(1..) {
            let turn = Batch { number, of: batches.len() };
            let seats = self.seats(&self.hosts[batch.hosts.clone()]).into_iter();
            for seat in seats.filter(|seat| self.changes(*seat)) {
                self.lease(seat)
                    .annotate(&self.rollout.intent, Annotation::Turn(turn, self.revision.clone()));
            }
        }
    }

    pub(super) async fn announce_failure(&self, error: &Error) {
        let summary = error.summary();
        let causes = error.hosts.iter().filter(|_| error.overall.is_some()).take(5);
        let causes = causes.map(|it| format!("[{}] {}", it.host, it.failure));
        self.announce_conclusion(summary.details(causes)).await;
    }

    pub(super) async fn announce_conclusion(&self, failure: Failure) {
        let told = self.rollout.leases.iter().map(async |lease| {
            lease
                .annotate(&self.rollout.intent, Annotation::Conclusion(failure.clone()))
                .next()
                .await
                .is_ok()
        });
        tokio::time::timeout(PATIENCE, join_all(told)).await.ok();
    }
}
