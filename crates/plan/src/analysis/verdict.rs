//! Gives the verdict on a revision, from the error rate and latency of its real traffic.
//!
//! A rate that is seen above a limit may be chance. The evidence that it is not is the log of a
//! likelihood ratio: a healthy release reaches evidence `x` with a probability of about `e^-x` or less.

use std::time::Duration;

use cutover_spec::Verify;
use serde::{Deserialize, Serialize};

use super::request_stats::RequestStats;

/// The figures are looked at many times a second, so ending a step early takes much more.
const EARLY_EVIDENCE: f64 = 9.0;
const FINAL_EVIDENCE: f64 = 3.0;
/// At the end of a step with fewer than `min_requests`. With a limit of 1%, one failure never reaches
/// it; two of seven do, and three of twenty.
const QUIET_EVIDENCE: f64 = 5.0;
/// A p99 above its limit means that more than this part of the requests is above it.
const SLOW_LIMIT: f64 = 0.01;
/// A request that has had no answer for this long, or for half of a short step, has failed.
const UNANSWERED_AFTER: Duration = Duration::from_secs(10);

/// One revision's requests in one step, over all hosts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RevisionStats {
    pub requests: u64,
    pub server_errors: u64,
    /// Failed connections, and requests that were left waiting.
    pub unanswered: u64,
    /// Slower than `max_p99`.
    pub slow: u64,
    pub p99_ms: Option<f64>,
}

impl RevisionStats {
    pub fn of(stats: &RequestStats, verify: &Verify) -> Self {
        let overdue =
            stats.overdue(UNANSWERED_AFTER.min(verify.duration / 2).max(Duration::from_secs(1)));
        Self {
            requests: stats.answered + stats.failed + overdue,
            server_errors: stats.server_errors,
            unanswered: stats.failed + overdue,
            slow: verify.max_p99.map_or(0, |limit| stats.slower_than(limit)),
            p99_ms: stats.p99().map(|p99| p99.as_micros() as f64 / 1000.0),
        }
    }

    pub fn errors(&self) -> u64 {
        self.server_errors + self.unanswered
    }

    /// Percentiles do not add up, so the p99 is the higher of the two.
    fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            server_errors: self.server_errors + other.server_errors,
            unanswered: self.unanswered + other.unanswered,
            slow: self.slow + other.slow,
            p99_ms: self.p99_ms.into_iter().chain(other.p99_ms).reduce(f64::max),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnalysisFault {
    Errors,
    Latency,
}

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "verdict", content = "fault")]
pub enum Verdict {
    /// Nothing speaks against it so far.
    Passed,
    /// Nothing speaks against it, but it has had too few requests to pass.
    Unverified,
    /// It is over a limit, and the old revision clearly is too, and is no better.
    Shared(AnalysisFault),
    /// It is over a limit, and the old revision has had too few requests to compare.
    Suspect(AnalysisFault),
    /// It is over a limit, and worse than the old revision.
    #[serde(rename = "condemned")]
    Rejected(AnalysisFault),
}

impl Verdict {
    pub fn is_over_a_limit(self) -> bool {
        !matches!(self, Self::Passed | Self::Unverified)
    }
}

/// The requests of a rollout's earlier steps and batches, so that what is too little to condemn a
/// release in any one of them can add up.
#[derive(Debug, Clone, Copy, Default)]
pub struct EarlierStats {
    new: RevisionStats,
    old: RevisionStats,
}

impl EarlierStats {
    /// A step with a shared outage is left out: in a sum over steps with different shares, the outage
    /// would weigh more on one revision than on the other.
    pub fn add(&mut self, verdict: Verdict, new: RevisionStats, old: RevisionStats) {
        if !verdict.is_over_a_limit() {
            *self = Self { new: self.new.plus(new), old: self.old.plus(old) };
        }
    }

    /// Judges a step by itself, and then together with the earlier ones. It also gives the new and the
    /// old revision's figures that the verdict rests on.
    pub fn judge(
        &self,
        verify: &Verify,
        new: RevisionStats,
        old: RevisionStats,
        is_over: bool,
    ) -> (Verdict, RevisionStats, RevisionStats) {
        let alone = judge(verify, &new, &old, is_over);
        let (all_new, all_old) = (self.new.plus(new), self.old.plus(old));
        let together = judge(verify, &all_new, &all_old, is_over);
        if !alone.is_over_a_limit() && together.is_over_a_limit() {
            (together, all_new, all_old)
        } else {
            (alone, new, old)
        }
    }
}

/// So many bad requests of so many.
#[derive(Clone, Copy)]
pub(super) struct Sample(pub u64, pub u64);

impl Sample {
    fn rate(self) -> f64 {
        self.0 as f64 / self.1.max(1) as f64
    }

    /// The evidence that its true rate is not `rate`.
    fn against(self, rate: f64) -> f64 {
        let term = |count: u64, seen: f64, assumed: f64| {
            if count == 0 { 0.0 } else { count as f64 * (seen / assumed).ln() }
        };
        term(self.0, self.rate(), rate)
            + term(self.1.saturating_sub(self.0), 1.0 - self.rate(), 1.0 - rate)
    }

    pub fn exceeds(self, limit: f64, evidence: f64) -> bool {
        self.rate() > limit && self.against(limit) >= evidence
    }

    fn is_worse_than(self, other: Self, evidence: f64) -> bool {
        let pooled = Self(self.0 + other.0, self.1 + other.1).rate();
        self.rate() > other.rate() && self.against(pooled) + other.against(pooled) >= evidence
    }
}

/// `is_over` says that the step's time is up. A few requests can show that a release is broken, though
/// not that it is healthy.
pub fn judge(verify: &Verify, new: &RevisionStats, old: &RevisionStats, is_over: bool) -> Verdict {
    let enough = u64::from(verify.min_requests).max(1);
    let is_quiet = new.requests < enough;
    let evidence = match (is_over, is_quiet) {
        (false, _) => EARLY_EVIDENCE,
        (true, true) => QUIET_EVIDENCE,
        (true, false) => FINAL_EVIDENCE,
    };
    // Each verdict comes with its gravity.
    let weigh = |fault, limit: f64, bad: fn(&RevisionStats) -> u64| {
        let (new, old) = (Sample(bad(new), new.requests), Sample(bad(old), old.requests));
        if !new.exceeds(limit, evidence) {
            return (0, if is_quiet { Verdict::Unverified } else { Verdict::Passed });
        }
        if new.is_worse_than(old, evidence) {
            return (3, Verdict::Rejected(fault));
        }
        if old.1 < enough {
            let is_old_as_bad =
                old.exceeds(limit, QUIET_EVIDENCE) && !new.is_worse_than(old, FINAL_EVIDENCE);
            return if is_old_as_bad {
                (1, Verdict::Shared(fault))
            } else {
                (2, Verdict::Suspect(fault))
            };
        }
        // A stray failure of the old revision excuses nothing.
        if is_over
            && (!old.exceeds(limit, FINAL_EVIDENCE) || new.is_worse_than(old, FINAL_EVIDENCE))
        {
            return (3, Verdict::Rejected(fault));
        }
        (1, Verdict::Shared(fault))
    };
    let errors =
        weigh(AnalysisFault::Errors, verify.max_error_rate.fraction(), RevisionStats::errors);
    let latency = weigh(AnalysisFault::Latency, SLOW_LIMIT, |figures| figures.slow);
    if latency.0 > errors.0 { latency.1 } else { errors.1 }
}
