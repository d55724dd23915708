//! Choosing one revision for all hosts.

use std::collections::BTreeSet;

use cutover_spec::Revision;
use serde::{Deserialize, Serialize};

/// A revision that one host holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredRevision {
    pub revision: Revision,
    /// The revision that was asked for, before any suffix.
    pub base: Revision,
    /// Orders releases, the same on every host.
    pub sequence: u64,
    pub standing: RevisionStatus,
    /// Whether its spec is the one that is about to be deployed.
    pub same_spec: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RevisionStatus {
    Current,
    Kept,
    /// Kept, but a rollback left it.
    RolledBack,
    /// It never went live. Its replicas may still be leaving.
    Abandoned,
}

/// Names the release of `base`. It takes the name that its spec has already, so that a rerun
/// finishes an interrupted one, and never a name that any host uses for another spec.
pub fn name(base: &Revision, hosts: &[Vec<StoredRevision>]) -> Revision {
    let all = || hosts.iter().flatten();
    let taken: BTreeSet<_> =
        all().filter(|held| !held.same_spec).map(|held| &held.revision).collect();
    let own = all()
        .filter(|held| held.base == *base && !taken.contains(&held.revision))
        .max_by_key(|held| (held.standing == RevisionStatus::Current, held.sequence));
    if let Some(own) = own {
        return own.revision.clone();
    }
    // Counting on from the highest keeps the names in order after early ones are pruned.
    let suffix = |held: &StoredRevision| {
        held.revision.as_str().strip_prefix(base.as_str())?.strip_prefix('-')?.parse().ok()
    };
    let highest: Option<u32> =
        all().filter(|held| held.base == *base).map(|held| suffix(held).unwrap_or(1)).max();
    let mut number = highest.map_or(1, |highest| u64::from(highest) + 1);
    loop {
        let candidate = if number == 1 { base.clone() } else { base.with_suffix(number) };
        if !taken.contains(&candidate) {
            return candidate;
        }
        number += 1;
    }
}

/// A place after every release so far. The counter never starts below the clock's reading, which
/// orders releases whose hosts know nothing of each other. No reading puts one before those in `held`.
pub fn next_sequence<'a>(held: impl Iterator<Item = &'a StoredRevision>, clock: u64) -> u64 {
    held.map(|held| held.sequence + 1).fold(clock, u64::max)
}

/// The place of a deploy in the order of releases: `next`, unless it is the newest that runs already.
pub fn sequence(revision: &Revision, hosts: &[Vec<StoredRevision>], next: u64) -> u64 {
    match newest_running(hosts) {
        Some(newest) if newest.revision == *revision => newest.sequence,
        _ => next,
    }
}

pub fn newest_running(hosts: &[Vec<StoredRevision>]) -> Option<&StoredRevision> {
    hosts
        .iter()
        .flatten()
        .filter(|held| held.standing == RevisionStatus::Current)
        .max_by_key(|held| held.sequence)
}

/// The newest revision that every host keeps, that is older than the newest running one and that no
/// rollback has left. Where an interrupted run left hosts mixed, that is the older of the two.
pub fn to_roll_back_to(hosts: &[Vec<StoredRevision>]) -> Option<Revision> {
    let all = || hosts.iter().flatten();
    let newest = newest_running(hosts)?;
    let is_good = |held: &StoredRevision| {
        matches!(held.standing, RevisionStatus::Current | RevisionStatus::Kept)
    };
    let is_everywhere = |revision: &Revision| {
        hosts.iter().all(|host| host.iter().any(|held| held.revision == *revision && is_good(held)))
    };
    all()
        .filter(|held| held.sequence < newest.sequence && held.revision != newest.revision)
        .filter(|held| is_everywhere(&held.revision))
        .max_by_key(|held| held.sequence)
        .map(|held| held.revision.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Revisions from oldest to newest. `*` is current, `!` rolled back, `?` abandoned, `=` the same spec.
    fn host(text: &str) -> Vec<StoredRevision> {
        let held = |word: &str| {
            let name = word.trim_end_matches(['*', '!', '?', '=']);
            let standing = [
                ('*', RevisionStatus::Current),
                ('!', RevisionStatus::RolledBack),
                ('?', RevisionStatus::Abandoned),
            ]
            .into_iter()
            .find_map(|(sign, standing)| word.contains(sign).then_some(standing));
            StoredRevision {
                revision: name.parse().unwrap(),
                base: name[..1].parse().unwrap(),
                sequence: u64::from(name.as_bytes()[0]) * 10
                    + name.get(2..).map_or(0, |n| n.parse().unwrap()),
                standing: standing.unwrap_or(RevisionStatus::Kept),
                same_spec: word.contains('='),
            }
        };
        text.split_whitespace().map(held).collect()
    }

    fn hosts(text: &str) -> Vec<Vec<StoredRevision>> {
        text.split('|').map(host).collect()
    }

    #[test]
    fn a_release_keeps_its_name_and_takes_no_other_specs() {
        for (held, expected) in [
            ("", "b"),
            ("a*=", "b"),
            ("b*=", "b"),
            ("b*", "b-2"),
            ("b-3 b-4*", "b-5"),
            ("b= b-2*", "b"),
            ("b b-2*= | b*", "b-2"),
            ("b*= | b*", "b-2"),
            ("a* b?=", "b"),
            ("a* b?", "b-2"),
        ] {
            assert_eq!(name(&"b".parse().unwrap(), &hosts(held)).as_str(), expected, "{held}");
        }
    }

    #[test]
    fn a_rollback_finds_the_last_good_revision_of_all_hosts() {
        for (held, expected) in [
            ("", None),
            ("a*", None),
            ("a b c*", Some("b")),
            ("a b* c!", Some("a")),
            ("a* b!", None),
            ("a b! c*", Some("a")),
            ("a b? c*", Some("a")),
            ("a b c* | a b*", Some("b")),
            ("a b* c! | a b c*", Some("b")),
            ("a b c* | a c*", Some("a")),
            ("a b* | b*", None),
        ] {
            assert_eq!(
                to_roll_back_to(&hosts(held)).as_ref().map(Revision::as_str),
                expected,
                "{held}"
            );
        }
    }
}
