//! Gives a new revision one name and one place in the order, for all hosts.

use std::collections::BTreeSet;

use cutover_spec::Revision;

use super::stored::{RevisionStatus, StoredRevision, newest_running};

/// Names the revision that is deployed as `base`. It takes the name that its spec has already, so that
/// a rerun finishes an interrupted deploy, and never a name that any host uses for another spec.
///
/// A restart needs a new name for the same spec, so it passes revisions with `same_spec` unset.
pub fn name(base: &Revision, hosts: &[Vec<StoredRevision>]) -> Revision {
    let all = || hosts.iter().flatten();
    let taken: BTreeSet<_> =
        all().filter(|stored| !stored.same_spec).map(|stored| &stored.revision).collect();
    let own = all()
        .filter(|stored| stored.base == *base && !taken.contains(&stored.revision))
        .max_by_key(|stored| (stored.standing == RevisionStatus::Current, stored.sequence));
    if let Some(own) = own {
        return own.revision.clone();
    }
    // Counting on from the highest keeps the names in order after early ones are pruned.
    let suffix = |stored: &StoredRevision| {
        stored.revision.as_str().strip_prefix(base.as_str())?.strip_prefix('-')?.parse().ok()
    };
    let highest: Option<u32> =
        all().filter(|stored| stored.base == *base).map(|stored| suffix(stored).unwrap_or(1)).max();
    let mut number = highest.map_or(1, |highest| u64::from(highest) + 1);
    loop {
        let candidate = if number == 1 { base.clone() } else { base.with_suffix(number) };
        if !taken.contains(&candidate) {
            return candidate;
        }
        number += 1;
    }
}

/// The newest revision that runs, if its name stands for the spec that is deployed on every host.
pub fn unchanged(hosts: &[Vec<StoredRevision>]) -> Option<&StoredRevision> {
    let running = newest_running(hosts)?;
    let mut copies = hosts.iter().flatten().filter(|stored| stored.revision == running.revision);
    copies.all(|stored| stored.same_spec).then_some(running)
}

/// A sequence above those of all `known` revisions. It is never below the clock's reading, which
/// orders deploys to hosts that know nothing of each other.
pub fn next_sequence<'a>(known: impl Iterator<Item = &'a StoredRevision>, clock: u64) -> u64 {
    known.map(|stored| stored.sequence + 1).fold(clock, u64::max)
}

/// The sequence of a deploy: `next`, unless the revision is the newest that runs already.
pub fn sequence(revision: &Revision, hosts: &[Vec<StoredRevision>], next: u64) -> u64 {
    match newest_running(hosts) {
        Some(newest) if newest.revision == *revision => newest.sequence,
        _ => next,
    }
}
