//! Defines both revisions' answers to one request, and what makes the new one's worse.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// An answer is slow if it takes this many times as long as the old one's, and the margin on top.
const SLOW_FACTOR: u32 = 3;
const SLOW_MARGIN: Duration = Duration::from_millis(250);
const TOO_MANY_REQUESTS: u16 = 429;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// One of the file's `requests`.
    Listed,
    /// An earlier request of a user, without its credentials.
    Replayed,
    /// A user's request as it came, just after the old revision has answered it.
    Copied,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// `latency` is the time until the answer began.
    Status {
        status: u16,
        latency: Duration,
    },
    /// The connection failed or broke.
    Broken,
    TimedOut,
}

impl Answer {
    pub fn is_served(self) -> bool {
        matches!(self, Self::Status { status: ..400, .. })
    }

    /// A 4xx. A rate limit does not count, since the step's own requests may have set it off.
    pub fn is_rejected(self) -> bool {
        matches!(self, Self::Status { status: status @ 400..500, .. } if status != TOO_MANY_REQUESTS)
    }

    pub fn is_error(self) -> bool {
        matches!(self, Self::Status { status: 500.., .. } | Self::Broken)
    }

    pub(super) fn has_failed(self) -> bool {
        self.is_error() || self == Self::TimedOut
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    /// For a user's request, the pattern of its path.
    pub path: String,
    /// What a [`Focus`] calls the path, whose text may have been masked on its way to the CLI.
    pub path_id: usize,
    pub source: Source,
    /// None where no old replica runs.
    pub old: Option<Answer>,
    pub new: Answer,
    /// No other request of the step was in flight when it began.
    pub is_alone: bool,
}

impl Comparison {
    /// A page that users had may be removed on purpose, but not one that the file lists.
    pub(super) fn is_worse(&self) -> bool {
        (self.new.is_error() && !self.old.is_some_and(Answer::has_failed))
            || (self.source == Source::Listed && self.is_gone())
    }

    /// The same with the revisions exchanged, so that a flaky page is as often better as worse.
    pub(super) fn is_better(&self) -> bool {
        self.old.is_some_and(|old| {
            (old.is_error() && !self.new.has_failed())
                || (self.source == Source::Listed && old.is_rejected() && self.new.is_served())
        })
    }

    pub(super) fn is_gone(&self) -> bool {
        self.new.is_rejected() && self.old.is_some_and(Answer::is_served)
    }

    /// A timeout counts here and not as an error, since the step's own load may have caused it.
    pub(super) fn is_slow(&self) -> bool {
        match (self.old, self.new) {
            (old, Answer::TimedOut) => !old.is_some_and(Answer::has_failed),
            (
                Some(Answer::Status { status: old_status, latency: old }),
                Answer::Status { status, latency },
            ) => status / 100 == old_status / 100 && latency > old * SLOW_FACTOR + SLOW_MARGIN,
            _ => false,
        }
    }
}

/// What a host is to ask again in its next round.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Focus {
    /// By [`Comparison::path_id`].
    pub suspects: Vec<usize>,
    /// Only the suspects are sent, one request at a time, so that none waits for another.
    pub is_exclusive: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoundReport {
    /// Those that have ended since the last report.
    pub comparisons: Vec<Comparison>,
    /// How many of the listed requests and the kept paths still have no comparison.
    pub untried: usize,
    /// More comparisons may come even if nothing is suspect.
    pub has_more: bool,
}
