//! Keeps the counter that orders changes, so that no machine's clock has to.

use cutover_protocol::report::{Outcome, Position};
use cutover_spec::Group;

use super::Service;
use super::ledger::Ledger;
use crate::services::Services;

impl Ledger {
    /// The place of the command that last changed it.
    pub fn changed(&self) -> Option<Position> {
        let last = self.history.iter().rfind(|entry| entry.outcome == Outcome::Succeeded)?;
        Some(last.intent.position())
    }

    fn last_sequence(&self) -> u64 {
        let releases = self.releases.iter().map(|release| release.sequence);
        let commands = self.history.iter().map(|entry| entry.intent.sequence);
        releases.chain(commands).fold(self.peer_sequence, u64::max)
    }
}

impl Service {
    /// Remembers that another host has a change with this number.
    pub fn raise_sequence(&self, sequence: u64) {
        let is_news = {
            let ledger = &self.look().ledger;
            ledger.current().is_some() && ledger.last_sequence() < sequence
        };
        if is_news {
            self.amend(|picture| {
                // It holds in memory even where the disk is full.
                picture.ledger.peer_sequence = sequence;
                picture.write(|_| ()).unwrap_or_else(|failure| tracing::warn!("{failure}"));
            });
        }
    }
}

impl Services {
    /// A group has one counter, since `group rollback` undoes the last change to any member.
    pub fn last_sequence(&self, group: &Group) -> u64 {
        let all = self.all();
        let members = all.iter().filter(|service| service.name.group == *group);
        members.map(|service| service.look().ledger.last_sequence()).max().unwrap_or(0)
    }

    pub fn raise_sequence(&self, group: &Group, sequence: u64) {
        for service in self.all().iter().filter(|service| service.name.group == *group) {
            service.raise_sequence(sequence);
        }
    }
}
