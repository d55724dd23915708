//! Splits requests between the stable revision and the canary.

use std::sync::Arc;

use cutover_spec::TrafficShare;

use super::{RevisionCounters, Target};

pub struct Canary {
    pub targets: Vec<Arc<Target>>,
    pub counters: Arc<RevisionCounters>,
    pub share: TrafficShare,
    pub preview_token: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Track {
    Stable,
    Canary,
}

/// The track that a request belongs to. It is chosen once, and the route may change afterwards.
pub enum TrackChoice {
    NoCanary,
    Split(Arc<Canary>, Track),
    Preview(Arc<Canary>),
}

impl Canary {
    /// Whether both tracks get requests, so that a browser must be kept on one.
    pub fn is_splitting(&self) -> bool {
        TrafficShare::NONE < self.share
            && self.share < TrafficShare::ALL
            && !self.counters.breaker.is_open()
    }

    /// A request goes to the canary each time that the shares add up to one more whole request. At
    /// 40%, they add up to 0.4, 0.8, 1.2, 1.6 and 2.0, so the third and the fifth go there.
    pub fn next_track(&self) -> Track {
        let (share, all) = (u64::from(self.share.0), u64::from(TrafficShare::ALL.0));
        let remainder = self.counters.next_split() % all * share % all;
        if remainder + share >= all { Track::Canary } else { Track::Stable }
    }

    pub fn is_same_revision(&self, other: &Self) -> bool {
        self.counters.revision == other.counters.revision
    }
}
