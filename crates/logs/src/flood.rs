//! Tells a flood of output from a burst or a backlog, by the times of the lines themselves.

use jiff::Timestamp;

/// A little more than an engine keeps of one container.
const BURST: f64 = 32e6;
const BYTES_A_SECOND: f64 = 1e6;
/// What a line costs beside its text, much as in the engine's own file.
const OVERHEAD: usize = 64;

#[derive(Default)]
pub struct FloodLimit {
    spent: f64,
    at: Timestamp,
}

impl FloodLimit {
    pub fn allows(&mut self, time: Timestamp, length: usize) -> bool {
        let earned = time.duration_since(self.at).as_secs_f64().max(0.0) * BYTES_A_SECOND;
        self.spent = (self.spent - earned).max(0.0) + (length + OVERHEAD) as f64;
        self.at = time;
        self.spent <= BURST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rate_that_lasts_is_a_flood() {
        let first_refused = |micros_apart: i64| {
            let mut limit = FloodLimit::default();
            let time = |line: i64| Timestamp::from_microsecond(line * micros_apart).unwrap();
            (0..100_000).find(|line| !limit.allows(time(*line), 936))
        };
        assert_eq!(first_refused(0), Some(32_000));
        assert_eq!(first_refused(1100), None);
    }
}
