//! Counts one revision's requests, errors and latencies, as the proxy sees them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// All but `waiting` only ever grows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestStats {
    /// Requests that got the head of an answer from the app.
    pub answered: u64,
    /// Those of them with a 5xx status.
    pub server_errors: u64,
    /// Tries that got no answer: the connection failed or broke, or the client gave up after a
    /// second or more.
    pub failed: u64,
    /// How many answers took how long to begin, by [`bucket`].
    pub latency: BTreeMap<u8, u64>,
    /// The requests that are still without an answer, by their age in whole seconds.
    pub waiting: BTreeMap<u8, u64>,
}

/// Eight buckets for each doubling of the microseconds, so each is at most an eighth wide.
pub fn bucket(latency: Duration) -> u8 {
    let micros = latency.as_micros().clamp(8, u32::MAX.into()) as u32;
    let doublings = micros.ilog2() - 3;
    (doublings * 8 + (micros >> doublings) - 8) as u8
}

/// The shortest latency in a bucket.
pub fn floor(bucket: u8) -> Duration {
    Duration::from_micros(u64::from(8 + bucket % 8) << (bucket / 8))
}

impl RequestStats {
    /// What has happened since an earlier reading. After a restart of the proxy, that is everything.
    pub fn since(&self, earlier: &Self) -> Self {
        if self.answered < earlier.answered || self.failed < earlier.failed {
            return self.clone();
        }
        let grown = |(bucket, count): (&u8, &u64)| {
            (*bucket, count.saturating_sub(earlier.latency.get(bucket).copied().unwrap_or(0)))
        };
        Self {
            answered: self.answered - earlier.answered,
            server_errors: self.server_errors.saturating_sub(earlier.server_errors),
            failed: self.failed - earlier.failed,
            latency: self.latency.iter().map(grown).collect(),
            waiting: self.waiting.clone(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.answered += other.answered;
        self.server_errors += other.server_errors;
        self.failed += other.failed;
        for (own, others) in
            [(&mut self.latency, &other.latency), (&mut self.waiting, &other.waiting)]
        {
            others.iter().for_each(|(key, count)| *own.entry(*key).or_default() += count);
        }
    }

    /// The requests that have waited at least so long.
    pub fn overdue(&self, age: Duration) -> u64 {
        self.waiting
            .iter()
            .filter(|(seconds, _)| Duration::from_secs(u64::from(**seconds)) >= age)
            .map(|(_, count)| count)
            .sum()
    }

    /// The answers that surely took longer than `limit`.
    pub fn slower_than(&self, limit: Duration) -> u64 {
        self.latency
            .iter()
            .filter(|(bucket, _)| floor(**bucket) >= limit)
            .map(|(_, count)| count)
            .sum()
    }

    /// None without an answer.
    pub fn p99(&self) -> Option<Duration> {
        let mut above = self.latency.values().sum::<u64>() / 100;
        let is_reached = |(_, count): &(&u8, &u64)| {
            above.checked_sub(**count).map(|rest| above = rest).is_none()
        };
        self.latency.iter().rev().find(is_reached).map(|(bucket, _)| floor(*bucket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_starts_within_an_eighth_below_its_latencies() {
        for micros in [8, 9, 15, 16, 1000, 499_999, 500_000, 3_600_000_000] {
            let latency = Duration::from_micros(micros);
            let start = floor(bucket(latency));
            assert!(
                start <= latency && latency < start + start / 8 + Duration::from_micros(1),
                "{micros}"
            );
        }
    }

    #[test]
    fn the_p99_ignores_the_slowest_hundredth() {
        let (fast, slow) = (bucket(Duration::from_millis(1)), bucket(Duration::from_secs(1)));
        let tally = |slow_count| RequestStats {
            latency: [(fast, 198), (slow, slow_count)].into(),
            ..RequestStats::default()
        };
        assert_eq!([2, 3].map(|count| tally(count).p99()), [Some(floor(fast)), Some(floor(slow))]);
    }
}
