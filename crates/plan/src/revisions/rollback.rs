//! Chooses the revision that a rollback returns to, for one service and for a group.

use std::collections::BTreeMap;

use cutover_spec::{ReplicaSpec, Revision};

use super::stored::{RevisionStatus, StoredRevision, newest_running};

/// What the hosts know of one service's revisions.
#[derive(Debug, Clone, Default)]
pub struct ServiceHistory {
    pub hosts: Vec<Vec<StoredRevision>>,
    pub interrupted: Option<Interrupted>,
}

/// The last command died and left something behind. An agent undoes what was not committed, so only a
/// cluster has the first two.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Interrupted {
    /// A revision was applied, and neither committed nor undone.
    Deploy,
    /// A rollback to this revision has begun.
    Rollback(Revision),
    /// A rollback was committed, and its command did not live to say so. `left` is the sequence of the
    /// revision that it left, where that is stored.
    CommittedRollback { target: Revision, left: Option<u64> },
}

impl ServiceHistory {
    /// Where a rollback leads. The rerun of an interrupted one finishes it, and goes no further back.
    pub fn rollback_target(&self, named: Option<&Revision>) -> Option<Revision> {
        match (named, &self.interrupted) {
            (Some(named), _) => Some(named.clone()),
            (None, Some(Interrupted::Deploy)) => {
                newest_running(&self.hosts).map(|committed| committed.revision.clone())
            }
            (
                None,
                Some(Interrupted::Rollback(target) | Interrupted::CommittedRollback { target, .. }),
            ) => Some(target.clone()),
            (None, None) => to_roll_back_to(&self.hosts),
        }
    }

    /// The sequence of the change that a rollback would undo. None if the service is not deployed.
    fn last_change(&self) -> Option<u64> {
        let running = newest_running(&self.hosts)?.sequence;
        Some(match self.interrupted {
            Some(Interrupted::Deploy) => u64::MAX,
            Some(Interrupted::CommittedRollback { left: Some(left), .. }) => left,
            Some(Interrupted::CommittedRollback { left: None, .. }) => self
                .hosts
                .iter()
                .flatten()
                .filter(|stored| stored.standing == RevisionStatus::RolledBack)
                .map(|stored| stored.sequence)
                .filter(|sequence| *sequence > running)
                .min()
                .unwrap_or(running),
            Some(Interrupted::Rollback(_)) | None => running,
        })
    }
}

/// The newest revision that every host keeps, that is older than the newest running one and that no
/// rollback has left. Where an interrupted deploy left hosts mixed, that is the older of the two.
pub fn to_roll_back_to(hosts: &[Vec<StoredRevision>]) -> Option<Revision> {
    let newest = newest_running(hosts)?;
    let keeps = |host: &[StoredRevision], revision: &Revision| {
        host.iter().any(|stored| {
            stored.revision == *revision
                && matches!(stored.standing, RevisionStatus::Current | RevisionStatus::Kept)
        })
    };
    hosts
        .iter()
        .flatten()
        .filter(|stored| stored.sequence < newest.sequence && stored.revision != newest.revision)
        .filter(|stored| hosts.iter().all(|host| keeps(host, &stored.revision)))
        .max_by_key(|stored| stored.sequence)
        .map(|stored| stored.revision.clone())
}

/// Why a group cannot be rolled back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoRollback {
    NotDeployed,
    /// The member at this index was changed last, and keeps no earlier revision.
    NothingEarlier(usize),
}

/// The members that a group's rollback takes back, by their index, and where to: those that the group's
/// last change deployed, or with `named` all that are deployed. A rollback that a member has committed
/// already is finished too. An accessory is never rolled back, so it is given an empty history.
pub fn group_rollback(
    members: &[ServiceHistory],
    named: Option<&Revision>,
) -> Result<BTreeMap<usize, Revision>, NoRollback> {
    let changes: Vec<_> = members.iter().map(ServiceHistory::last_change).collect();
    let last = changes.iter().flatten().max().copied();
    let newest = changes.iter().position(|change| change.is_some() && *change == last);
    let newest = newest.ok_or(NoRollback::NotDeployed)?;
    let mut targets = BTreeMap::new();
    for (index, (member, change)) in members.iter().zip(changes).enumerate() {
        let is_committed =
            matches!(member.interrupted, Some(Interrupted::CommittedRollback { .. }));
        if change.is_some()
            && (change == last || named.is_some() || is_committed)
            && let Some(target) = member.rollback_target(named)
        {
            targets.insert(index, target);
        }
    }
    if targets.is_empty() { Err(NoRollback::NothingEarlier(newest)) } else { Ok(targets) }
}

/// Turns an earlier revision's spec into what a rollback runs, and names the secrets in which it
/// differed from the `current` one. It keeps the current certificate, since the old one may have
/// expired. With the current secrets it is another spec, which needs a [`name`](super::name) of its own.
pub fn roll_back_spec(
    earlier: &mut ReplicaSpec,
    current: &ReplicaSpec,
    current_secrets: bool,
) -> Vec<String> {
    if let (Some(earlier), Some(current)) = (&mut earlier.proxy, &current.proxy) {
        earlier.keep_certificate_of(current);
    }
    let differing = earlier.differing_secrets(current);
    if current_secrets && !differing.is_empty() {
        earlier.take_secrets_of(current);
    }
    differing
}
