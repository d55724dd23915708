//! Assigns each revision a color and a letter, which it then keeps.

use std::collections::BTreeMap;

use cutover_protocol::status::{HistoryEntry, Outcome, ServiceStatus};
use cutover_spec::{Revision, ServiceName};

pub const COUNT: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Color(pub usize);

impl Color {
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
pub struct Colors(BTreeMap<ServiceName, Assigned>);

#[derive(Default)]
struct Assigned {
    colors: BTreeMap<Revision, Color>,
    next: usize,
    running: Vec<Revision>,
}

impl Assigned {
    /// Assigns colors in turn, and skips those of the running revisions.
    fn assign(&mut self, revision: &Revision) {
        if self.colors.contains_key(revision) {
            return;
        }
        let taken: Vec<_> =
            self.running.iter().filter_map(|running| self.colors.get(running)).collect();
        let free = (self.next..self.next + COUNT).find(|at| !taken.contains(&&Color(at % COUNT)));
        let at = free.unwrap_or(self.next);
        self.next = at + 1;
        self.colors.insert(revision.clone(), Color(at % COUNT));
    }
}

impl Colors {
    pub fn assign_history(&mut self, history: &[(ServiceName, HistoryEntry)]) {
        for (service, entry) in history {
            let assigned = self.0.entry(service.clone()).or_default();
            if let Some(revision) = &entry.revision {
                assigned.assign(revision);
            }
            if entry.outcome == Outcome::Succeeded {
                assigned.running = entry.revision.iter().cloned().collect();
            }
        }
    }

    pub fn assign_running(&mut self, status: &ServiceStatus) {
        let assigned = self.0.entry(status.service.clone()).or_default();
        let replicas = status.replicas.iter().flat_map(|replica| &replica.revision);
        assigned.running = status.revision.iter().chain(replicas).cloned().collect();
        assigned.running.dedup();
        for revision in assigned.running.clone() {
            assigned.assign(&revision);
        }
    }

    pub fn of(&self, service: &ServiceName, revision: Option<&Revision>) -> Color {
        let assigned = || self.0.get(service)?.colors.get(revision?).copied();
        assigned().unwrap_or(Color::NONE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_of_failed_releases_gives_one_the_shade_of_the_running_one() {
        let revision = |number: usize| format!("v{number}").parse::<Revision>().unwrap();
        let mut assigned = Assigned { running: vec![revision(0)], ..Assigned::default() };
        (0..20).for_each(|number| assigned.assign(&revision(number)));
        assert!(
            (1..20)
                .all(|number| assigned.colors[&revision(number)] != assigned.colors[&revision(0)])
        );
    }
}
