//! Decides when a problem is announced, and when its end is. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use cutover_protocol::problem::{Problem, ProblemKind};
use cutover_spec::ServiceName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::seconds_between;

/// How many seconds a problem must be gone. A new agent finds all that still exist within this time.
const CLEAR_AFTER: u64 = 30;
/// The least seconds between two announcements of one problem.
const QUIET: u64 = 600;
/// Of one kind, for each service and for the host. So no kind holds back another.
const MAX_PER_HOUR: usize = 6;

/// How many seconds a problem must last. Those with 0 take repeated failures to arise at all.
fn hold_down(kind: ProblemKind) -> u64 {
    use ProblemKind::*;
    match kind {
        CrashLoop | OutOfMemory | Requests | Job => 0,
        Engine | Disk | HostDown => 10,
        Replicas | Unreachable | Agent | Placement | Other => 30,
        // A first order takes its time.
        Certificate => 120,
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// None for a problem that services share.
    service: Option<ServiceName>,
    kind: ProblemKind,
    subject: Option<String>,
}

impl Key {
    pub fn of(service: &ServiceName, problem: &Problem) -> Self {
        let service = (!problem.kind.is_shared()).then(|| service.clone());
        Self { service, kind: problem.kind, subject: problem.subject.clone() }
    }

    /// Replicas that were down and now loop have not recovered, nor the other way round.
    fn goes_on_as(&self, other: &Self) -> bool {
        let is_of_replicas =
            |key: &Self| matches!(key.kind, ProblemKind::Replicas | ProblemKind::CrashLoop);
        self == other
            || (self.service == other.service && is_of_replicas(self) && is_of_replicas(other))
    }
}

/// A problem that a service has now.
pub struct Sighting {
    pub service: ServiceName,
    pub problem: Problem,
    /// It is expected, or another announcement covers it. That neither begins nor ends one.
    pub is_muted: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Announced {
    key: Key,
    pub problem: Problem,
    /// Those that had it when it was announced.
    pub services: BTreeSet<ServiceName>,
}

pub enum Change {
    Began(Announced),
    Ended(Announced),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Announcements {
    open: Vec<Announced>,
    /// Those of the last hour.
    recent: Vec<(Key, Timestamp)>,
    /// Since when each problem has waited to be announced.
    #[serde(skip)]
    waiting: BTreeMap<Key, Timestamp>,
    /// Since when each open one has been gone.
    #[serde(skip)]
    gone: BTreeMap<Key, Timestamp>,
}

impl Announcements {
    /// When an open problem began.
    pub fn since(&self, key: &Key) -> Option<Timestamp> {
        self.open.iter().find(|open| open.key == *key)?.problem.since
    }

    /// Takes all problems of the host. One that a limit holds back is announced later, if it lasts.
    pub fn update(&mut self, sightings: &[Sighting], now: Timestamp) -> Vec<Change> {
        let (mut present, mut found) = (BTreeSet::new(), BTreeMap::<Key, Announced>::new());
        for Sighting { service, problem, is_muted } in sightings {
            let key = Key::of(service, problem);
            present.insert(key.clone());
            if !is_muted {
                let entry = found.entry(key.clone()).or_insert_with(|| Announced {
                    key,
                    problem: problem.clone(),
                    services: BTreeSet::new(),
                });
                entry.services.insert(service.clone());
            }
        }
        let mut changes = self.end(&present, now);
        self.recent.retain(|(_, at)| seconds_between(now, *at) < 3600);
        found.retain(|key, _| self.open.iter().all(|open| open.key != *key));
        self.waiting.retain(|key, _| found.contains_key(key));
        for (key, announced) in found {
            let since = *self.waiting.entry(key.clone()).or_insert(now);
            if seconds_between(now, since) >= hold_down(key.kind) && self.has_room(&key, now) {
                self.recent.push((key, now));
                self.open.push(announced.clone());
                changes.push(Change::Began(announced));
            }
        }
        changes
    }

    fn end(&mut self, present: &BTreeSet<Key>, now: Timestamp) -> Vec<Change> {
        let (before, mut changes) = (std::mem::take(&mut self.gone), Vec::new());
        for open in std::mem::take(&mut self.open) {
            if !present.iter().any(|key| open.key.goes_on_as(key)) {
                let since = before.get(&open.key).copied().unwrap_or(now);
                if seconds_between(now, since) >= CLEAR_AFTER {
                    changes.push(Change::Ended(open));
                    continue;
                }
                self.gone.insert(open.key.clone(), since);
            }
            self.open.push(open);
        }
        changes
    }

    fn has_room(&self, key: &Key, now: Timestamp) -> bool {
        let is_alike = |other: &Key| other.service == key.service && other.kind == key.kind;
        let own = || self.recent.iter().filter(|(other, _)| is_alike(other));
        own().count() < MAX_PER_HOUR
            && own().all(|(other, at)| other != key || seconds_between(now, *at) >= QUIET)
    }
}

#[cfg(test)]
mod tests {
    use cutover_protocol::problem::ProblemKind::*;

    use super::*;

    fn seen(service: &str, kind: ProblemKind) -> Sighting {
        let service = format!("shop.{service}.web").parse().unwrap();
        Sighting { service, problem: Problem::new(kind, "x"), is_muted: false }
    }

    /// Runs for an hour, with the problems that `at` gives for each second.
    fn announced(at: impl Fn(i64) -> Vec<Sighting>) -> Vec<String> {
        let (mut announcements, mut all) = (Announcements::default(), Vec::new());
        for second in 0..3600 {
            for change in announcements.update(&at(second), Timestamp::from_second(second).unwrap())
            {
                let (sign, Announced { problem, services, .. }) = match change {
                    Change::Began(announced) => ('+', announced),
                    Change::Ended(announced) => ('-', announced),
                };
                all.push(format!("{second} {sign}{:?} {}", problem.kind, services.len()));
            }
        }
        all
    }

    #[test]
    fn a_problem_is_announced_once_it_has_lasted_and_once_it_has_gone() {
        let during = |kind, is_there: fn(i64) -> bool| {
            announced(|second| Vec::from_iter(is_there(second).then(|| seen("a", kind))))
        };
        assert_eq!(during(Replicas, |at| at < 100), ["30 +Replicas 1", "130 -Replicas 1"]);
        assert_eq!(during(Replicas, |at| at % 100 < 20), [""; 0]);
        assert_eq!(during(Requests, |at| at % 20 == 0), ["0 +Requests 1"]);
        let twice = during(Job, |at| !(10..=100).contains(&at));
        assert_eq!(twice, ["0 +Job 1", "40 -Job 1", "600 +Job 1"]);
    }

    #[test]
    fn a_problem_of_the_host_is_announced_once_for_all_services() {
        let both = |kind| announced(|_| vec![seen("a", kind), seen("b", kind)]);
        assert_eq!(both(Disk), ["10 +Disk 2"]);
        assert_eq!(both(Job), ["0 +Job 1"; 2]);
    }

    #[test]
    fn a_deploy_neither_begins_nor_ends_an_announcement() {
        let muted = |is_muted: fn(i64) -> bool| {
            announced(|at| vec![Sighting { is_muted: is_muted(at), ..seen("a", Replicas) }])
        };
        assert_eq!(muted(|at| at < 500), ["530 +Replicas 1"]);
        assert_eq!(muted(|at| at > 500), ["30 +Replicas 1"]);
    }

    #[test]
    fn replicas_that_begin_to_loop_have_not_recovered() {
        let worse = announced(|at| vec![seen("a", if at < 100 { Replicas } else { CrashLoop })]);
        assert_eq!(worse, ["30 +Replicas 1", "100 +CrashLoop 1"]);
    }

    #[test]
    fn a_limit_takes_nothing_from_another_service_or_kind() {
        let named = |name: u8| {
            let sighting = seen("a", Certificate);
            Sighting { problem: sighting.problem.about(name), ..sighting }
        };
        let all = announced(|_| (0..20).map(named).chain([seen("b", Certificate)]).collect());
        assert_eq!(all.len(), MAX_PER_HOUR + 1);
        let all = announced(|at| {
            (0..20).map(named).chain((at >= 200).then(|| seen("a", CrashLoop))).collect()
        });
        assert_eq!(all[MAX_PER_HOUR..], ["200 +CrashLoop 1"]);
    }
}
