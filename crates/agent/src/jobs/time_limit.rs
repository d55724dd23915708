//! Works out how much time a run has left.

use std::time::Duration;

use cutover_spec::Schedule;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::state::{JobRun, Trigger};

/// The least that the default limit leaves a run which was begun with no limit. The deploy that has
/// upgraded the agent may be about to store a longer one.
const UPGRADE_GRACE: Duration = Duration::from_hours(1);

pub struct TimeLimit {
    is_scheduled: bool,
    own: Option<Duration>,
    /// How old the run was at `watched_since`. From then on, setting the host's clock changes nothing.
    age: Duration,
    watched_since: Instant,
}

impl TimeLimit {
    pub fn new(run: &JobRun, now: Timestamp) -> Self {
        Self {
            is_scheduled: run.trigger == Trigger::Schedule,
            own: run.timeout,
            age: run.age(now),
            watched_since: Instant::now(),
        }
    }

    /// A scheduled run has the limit of the `current` schedule, so a deploy can give it more time or less.
    pub fn whole_and_left(&self, current: Option<&Schedule>) -> (Duration, Duration) {
        let current = current.filter(|_| self.is_scheduled);
        let whole = current.map(Schedule::time_limit).or(self.own).unwrap_or(Duration::MAX);
        let mut left = whole.saturating_sub(self.age);
        if self.own.is_none() && current.is_some_and(|schedule| schedule.timeout.is_none()) {
            left = left.max(UPGRADE_GRACE);
        }
        (whole, left.saturating_sub(self.watched_since.elapsed()))
    }
}
