//! The colour and the letter that stand for a revision. Once given, they stay.

use std::collections::BTreeMap;

use cutover_protocol::report::{HistoryEntry, ServiceStatus};
use cutover_spec::{Revision, ServiceName};

pub const COUNT: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shade(pub usize);

impl Shade {
    /// For what has no revision.
    pub const NONE: Self = Self(COUNT);

    pub fn class(self) -> String {
        format!("s{}", self.0)
    }

    pub fn letter(self) -> &'static str {
        ["A", "B", "C", "D", "E", "F", ""][self.0]
    }
}

#[derive(Default)]
pub struct Shades(BTreeMap<ServiceName, Given>);

#[derive(Default)]
struct Given {
    shades: BTreeMap<Revision, Shade>,
    next: usize,
    running: Vec<Revision>,
}

impl Given {
    /// They are given in turn, but for those of the revisions that run.
    fn meet(&mut self, revision: &Revision) {
        if self.shades.contains_key(revision) {
            return;
        }
        let taken: Vec<_> = self.running.iter().filter_map(|it| self.shades.get(it)).collect();
        let free = (self.next..self.next + COUNT).find(|at| !taken.contains(&&Shade(at % COUNT)));
        let at = free.unwrap_or(self.next);
        self.next = at + 1;
        self.shades.insert(revision.clone(), Shade(at % COUNT));
    }
}

impl Shades {
    pub fn meet_past(&mut self, history: &[(ServiceName, HistoryEntry)]) {
        for (service, entry) in history {
            let given = self.0.entry(service.clone()).or_default();
            entry.revision.iter().for_each(|revision| given.meet(revision));
            if entry.outcome == cutover_protocol::report::Outcome::Succeeded {
                given.running = entry.revision.iter().cloned().collect();
            }
        }
    }

    pub fn meet_running(&mut self, status: &ServiceStatus) {
        let given = self.0.entry(status.service.clone()).or_default();
        let replicas = status.replicas.iter().flat_map(|replica| &replica.revision);
        given.running = status.revision.iter().chain(replicas).cloned().collect();
        given.running.dedup();
        given.running.clone().iter().for_each(|revision| given.meet(revision));
    }

    pub fn of(&self, service: &ServiceName, revision: Option<&Revision>) -> Shade {
        let given = || self.0.get(service)?.shades.get(revision?).copied();
        given().unwrap_or(Shade::NONE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_of_failed_releases_gives_one_the_shade_of_the_running_one() {
        let revision = |number: usize| format!("v{number}").parse::<Revision>().unwrap();
        let mut given = Given { running: vec![revision(0)], ..Given::default() };
        (0..20).for_each(|number| given.meet(&revision(number)));
        assert!(
            (1..20).all(|number| given.shades[&revision(number)] != given.shades[&revision(0)])
        );
    }
}
