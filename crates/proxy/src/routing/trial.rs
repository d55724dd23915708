//! A new revision beside the main targets, and which of the two a request may reach.

use std::sync::Arc;

use cutover_spec::TrafficShare;

use super::{Counters, Service, Target};

pub struct Trial {
    pub targets: Vec<Arc<Target>>,
    pub counters: Arc<Counters>,
    pub share: TrafficShare,
    pub preview_token: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Main,
    Trial,
}

/// Where a request belongs. It is settled once, and the route may change while the request waits.
pub enum Placement {
    /// Its route had no trial.
    Plain,
    Side(Arc<Trial>, Side),
    Preview(Arc<Trial>),
}

impl Trial {
    /// Whether both sides get requests, so that a browser must be kept on one.
    pub fn is_splitting(&self) -> bool {
        TrafficShare::NONE < self.share
            && self.share < TrafficShare::ALL
            && !self.counters.fuse.is_blown()
    }

    /// A request goes to the trial each time that the shares add up to one more whole request.
    pub fn next_side(&self) -> Side {
        let (share, all) = (u64::from(self.share.0), u64::from(TrafficShare::ALL.0));
        let carried = self.counters.next_split() % all * share % all;
        if carried + share >= all { Side::Trial } else { Side::Main }
    }

    fn is_same_revision(&self, other: &Self) -> bool {
        self.counters.revision == other.counters.revision
    }
}

impl Service {
    /// The targets that a request tries first, and those that it may fall back on.
    pub fn sides(&self, placement: &Placement) -> [&[Arc<Target>]; 2] {
        let main = &self.targets[..];
        match (placement, self.trial.as_deref()) {
            (Placement::Preview(asked), Some(trial)) if asked.is_same_revision(trial) => {
                [&trial.targets, &[]]
            }
            (Placement::Preview(asked), _) => {
                let revision = &asked.counters.revision;
                let is_promoted = main.iter().all(|target| target.counters.revision == *revision);
                [if is_promoted { main } else { &[] }, &[]]
            }
            (_, None) => [main, &[]],
            (_, Some(trial)) if trial.share == TrafficShare::NONE => [main, &[]],
            (_, Some(trial)) if trial.counters.fuse.is_blown() && !main.is_empty() => [main, &[]],
            (_, Some(trial)) if trial.share >= TrafficShare::ALL => [&trial.targets, main],
            (Placement::Side(asked, Side::Trial), Some(trial)) if asked.is_same_revision(trial) => {
                [&trial.targets, main]
            }
            (_, Some(trial)) => [main, &trial.targets],
        }
    }
}
