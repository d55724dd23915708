//! Counts one revision's requests, errors and latencies, as the proxy sees them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const MAX_FAILED_PATHS: usize = 32;

/// All but `waiting` and `failed_paths` only ever grows.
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
    /// How many requests got a 5xx or no answer, by their path without its query. It has at most
    /// [`MAX_FAILED_PATHS`], so its sum may be less than the counts above.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_paths: BTreeMap<String, u64>,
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
        // A count that has fallen is of a path that was dropped, and has failed again since.
        let failed_again = |(path, count): (&String, &u64)| {
            let before = earlier.failed_paths.get(path).copied().unwrap_or(0);
            (*count != before).then(|| (path.clone(), count.checked_sub(before).unwrap_or(*count)))
        };
        Self {
            answered: self.answered - earlier.answered,
            server_errors: self.server_errors.saturating_sub(earlier.server_errors),
            failed: self.failed - earlier.failed,
            latency: self.latency.iter().map(grown).collect(),
            waiting: self.waiting.clone(),
            failed_paths: self.failed_paths.iter().filter_map(failed_again).collect(),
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
        for (path, count) in &other.failed_paths {
            *self.failed_paths.entry(path.clone()).or_default() += count;
        }
        if self.failed_paths.len() > MAX_FAILED_PATHS {
            self.failed_paths = self.most_failed(MAX_FAILED_PATHS).into_iter().collect();
        }
    }

    /// The paths that failed most often, from the worst.
    pub fn most_failed(&self, limit: usize) -> Vec<(String, u64)> {
        let mut paths = Vec::from_iter(self.failed_paths.clone());
        paths.sort_by_key(|(_, count)| Reverse(*count));
        paths.truncate(limit);
        paths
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
    fn failed_paths_are_subtracted_and_added_within_their_bound() {
        let stats = |paths: &[(&str, u64)]| RequestStats {
            failed_paths: paths.iter().map(|(path, count)| (path.to_string(), *count)).collect(),
            ..RequestStats::default()
        };
        let earlier = stats(&[("/same", 2), ("/more", 2), ("/again", 9), ("/dropped", 1)]);
        let mut sum = stats(&[("/same", 2), ("/more", 5), ("/again", 1)]).since(&earlier);
        assert_eq!(sum, stats(&[("/more", 3), ("/again", 1)]));
        for number in 0..100 {
            sum.add(&stats(&[(format!("/{number}").as_str(), 1), ("/more", 1)]));
        }
        assert_eq!(sum.failed_paths.len(), MAX_FAILED_PATHS);
        assert_eq!(sum.most_failed(1), [("/more".to_owned(), 103)]);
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
