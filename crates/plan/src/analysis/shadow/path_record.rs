//! Sums the comparisons of one path, from one source on one host, and tells what they show.
//!
//! Errors are judged by a sign test. Where both revisions are equally good, a request on which they
//! differ is as likely to favour one as the other, however flaky the page is. Twelve against the new
//! one and none for it give evidence 8.3, in the measure that the canary analysis uses.

use std::time::Duration;

use super::comparison::{Answer, Comparison, Source};
use crate::analysis::verdict::Sample;

/// Errors before this only make a path suspect: an app may still be opening its connections.
const ERROR_WARM_UP: Duration = Duration::from_secs(3);
/// Caches and compilers take longer.
pub(super) const LATENCY_WARM_UP: Duration = Duration::from_secs(10);
const EARLY_EVIDENCE: f64 = 8.0;
const FINAL_EVIDENCE: f64 = 5.5;
/// A path is cleared by this many good comparisons in a row for each bad one, up to four bad ones.
const CLEAN_PER_FAILURE: u64 = 10;
const MAX_CONFIRMATIONS: u64 = 150;
/// A copy cannot be asked for, so it is waited for only while they keep coming.
const COPY_PATIENCE: Duration = Duration::from_secs(2);
const TIMED_OUT_COPY_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub total: u64,
    pub worse: u64,
    better: u64,
}

impl Tally {
    fn add(&mut self, comparison: &Comparison) {
        self.total += 1;
        self.worse += u64::from(comparison.is_worse());
        self.better += u64::from(comparison.is_better());
    }

    fn shows_worse(self, evidence: f64) -> bool {
        Sample(self.worse, self.worse + self.better).exceeds(0.5, evidence)
    }
}

#[derive(Debug, Clone)]
pub(super) struct PathRecord {
    pub last: Comparison,
    last_time: Duration,
    /// The last one that was worse.
    pub last_worse: Option<Comparison>,
    pub all: Tally,
    /// Those after [`ERROR_WARM_UP`].
    warm: Tally,
    /// How many of the latest comparisons in a row were not worse; were gone; were slow.
    clean_run: u64,
    gone_run: u64,
    pub slow_run: u32,
    /// Those of `slow_run` that were alone.
    pub slow_alone: u32,
    /// How many of the latest of `slow_run` got no answer at all.
    pub timeout_run: u32,
    pub old_served: u64,
    pub old_failed: u64,
    /// The new revision did not serve it, and the old one was no better.
    unserved: u64,
}

impl PathRecord {
    pub fn new(first: Comparison) -> Self {
        Self {
            last: first,
            last_time: Duration::ZERO,
            last_worse: None,
            all: Tally::default(),
            warm: Tally::default(),
            clean_run: 0,
            gone_run: 0,
            slow_run: 0,
            slow_alone: 0,
            timeout_run: 0,
            old_served: 0,
            old_failed: 0,
            unserved: 0,
        }
    }

    pub fn add(&mut self, comparison: Comparison, elapsed: Duration) {
        self.all.add(&comparison);
        if elapsed >= ERROR_WARM_UP {
            self.warm.add(&comparison);
        }
        if comparison.is_worse() {
            (self.clean_run, self.last_worse) = (0, Some(comparison.clone()));
        } else {
            self.clean_run += 1;
        }
        self.gone_run = if comparison.is_gone() { self.gone_run + 1 } else { 0 };
        if comparison.is_slow() {
            self.slow_run += 1;
            self.slow_alone += u32::from(comparison.is_alone);
        } else {
            (self.slow_run, self.slow_alone) = (0, 0);
        }
        let has_timed_out = comparison.is_slow() && comparison.new == Answer::TimedOut;
        self.timeout_run = if has_timed_out { self.timeout_run + 1 } else { 0 };
        let Comparison { old, new, source, .. } = comparison;
        self.old_served += u64::from(old.is_some_and(Answer::is_served));
        self.old_failed += u64::from(old.is_some_and(Answer::has_failed));
        // A replay has no credentials, so a 4xx says nothing of it.
        let is_unserved = new.has_failed() || (source == Source::Listed && new.is_rejected());
        self.unserved += u64::from(is_unserved && !comparison.is_worse() && !comparison.is_slow());
        (self.last, self.last_time) = (comparison, elapsed);
    }

    fn is_copied(&self) -> bool {
        self.last.source == Source::Copied
    }

    pub fn fails(&self, is_final: bool) -> bool {
        // With no old revision to compare, only a page that mostly fails is known to be broken.
        let is_comparable = self.last.old.is_some() || self.warm.worse * 2 > self.warm.total;
        is_comparable
            && self.warm.shows_worse(if is_final { FINAL_EVIDENCE } else { EARLY_EVIDENCE })
    }

    /// Too few copies for the sign test, but every one failed. A page behind a login may get no more.
    pub fn fails_every_copy(&self) -> bool {
        self.is_copied() && self.warm.worse >= 3 && self.warm.worse == self.warm.total
    }

    /// Every one of its latest answers was slow, also when it had no other request to wait for.
    pub fn is_slow(&self, elapsed: Duration, is_final: bool, is_out_of_time: bool) -> bool {
        let (slow, alone, timeouts) = if is_out_of_time { (3, 1, 2) } else { (5, 3, 3) };
        let is_slow = self.slow_run >= slow && self.slow_alone >= alone && self.seems_slow(elapsed);
        let hangs = self.timeout_run >= timeouts && (is_final || self.slow_alone > 0);
        self.last_time >= LATENCY_WARM_UP && (is_slow || hangs)
    }

    pub fn seems_slow(&self, elapsed: Duration) -> bool {
        if !self.is_copied() {
            return self.slow_run > 0;
        }
        let patience = if self.timeout_run > 0 { TIMED_OUT_COPY_PATIENCE } else { COPY_PATIENCE };
        self.slow_run > 1 && elapsed <= self.last_time + patience
    }

    /// Whether asking again may yet show that it fails.
    pub fn seems_to_fail(&self) -> bool {
        let Tally { worse, better, .. } = self.all;
        !self.is_copied()
            && worse > better
            && (better < 3 || self.all.shows_worse(2.0))
            && self.clean_run < CLEAN_PER_FAILURE * worse.min(4)
            && self.warm.total < MAX_CONFIRMATIONS
    }

    /// It keeps failing now that the app has warmed up, so a verdict is near.
    pub fn keeps_failing(&self) -> bool {
        self.seems_to_fail() && self.warm.worse >= self.warm.better + 2 && self.clean_run < 5
    }

    /// By how many comparisons it is worse.
    pub fn lead(&self) -> u64 {
        self.all.worse.saturating_sub(self.all.better)
    }

    /// It went badly more than once, and nothing has cleared it.
    pub fn is_doubtful(&self) -> bool {
        (self.lead() >= 2 && self.clean_run == 0) || self.warm.shows_worse(3.0) || self.slow_run > 1
    }

    pub fn is_gone(&self) -> bool {
        self.gone_run > 0 && self.gone_run * 2 > self.all.total
    }

    pub fn is_unserved(&self) -> bool {
        self.unserved * 2 > self.all.total
    }
}
