//! Adds to, commits and prunes the list of revisions that one host or cluster stores.

use std::cmp::Reverse;

use cutover_spec::Revision;

use super::adjustment::{Adjustment, ReplicaCount};
use super::stored::RevisionStatus;

/// A revision as it is stored. An agent and a cluster each have their own layout.
pub trait Record: Clone {
    fn revision(&self) -> &Revision;
    fn sequence(&self) -> u64;
    fn status(&self) -> RevisionStatus;
    fn set_status(&mut self, status: RevisionStatus);
    fn count(&self) -> ReplicaCount;
    fn set_count(&mut self, count: ReplicaCount);
}

pub fn current<R: Record>(records: &[R]) -> Option<&R> {
    records.iter().find(|record| record.status() == RevisionStatus::Current)
}

pub fn find<'a, R: Record>(records: &'a [R], revision: &Revision) -> Option<&'a R> {
    records.iter().find(|record| record.revision() == revision)
}

/// The revision of that name, if a rollback may return to it.
pub fn find_kept<'a, R: Record>(records: &'a [R], revision: &Revision) -> Option<&'a R> {
    find(records, revision).filter(|record| record.status() != RevisionStatus::Abandoned)
}

/// The earlier revisions that a rollback can return to: the good ones first, and the newest first.
pub fn kept<R: Record>(records: &[R]) -> Vec<Revision> {
    let mut kept: Vec<_> = records
        .iter()
        .filter(|record| {
            matches!(record.status(), RevisionStatus::Kept | RevisionStatus::RolledBack)
        })
        .collect();
    kept.sort_by_key(|record| {
        (record.status() == RevisionStatus::RolledBack, Reverse(record.sequence()))
    });
    kept.into_iter().map(|record| record.revision().clone()).collect()
}

/// The revision as that command runs it.
pub fn adjusted<R: Record>(record: &R, adjustment: Adjustment) -> R {
    let mut adjusted = record.clone();
    adjusted.set_count(record.count().after(adjustment));
    adjusted
}

/// Stores a revision before any of its replicas starts, so that its name stays taken if the command
/// dies. It counts as abandoned until it is committed.
pub fn add_pending<R: Record>(records: &mut Vec<R>, next: &R) {
    if find(records, next.revision()).is_none() {
        let mut pending = next.clone();
        pending.set_status(RevisionStatus::Abandoned);
        records.push(pending);
    }
}

/// Makes `next` the current revision, and gives the one before the status `replaced`. All but `keep`
/// earlier revisions become abandoned. The caller deletes those once their replicas have gone.
pub fn commit<R: Record>(records: &mut Vec<R>, mut next: R, replaced: RevisionStatus, keep: u32) {
    records.retain(|record| record.revision() != next.revision());
    for record in records.iter_mut() {
        if record.status() == RevisionStatus::Current {
            record.set_status(replaced);
        }
    }
    let mut kept = kept(records);
    kept.truncate(keep as usize);
    for record in records.iter_mut() {
        if !kept.contains(record.revision()) {
            record.set_status(RevisionStatus::Abandoned);
        }
    }
    next.set_status(RevisionStatus::Current);
    records.push(next);
}
