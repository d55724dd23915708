//! Computes the backoff before a failed replica is started again.

use std::time::Duration;

use super::desired::Goal;

fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(most)
}

/// 0, 0.25 s, 0.5 s, 1 s and so on, up to 30 s.
pub fn after_crashes(crashes: u32) -> Duration {
    crashes.checked_sub(2).map_or(Duration::ZERO, |times| {
        doubled(Duration::from_millis(250), times, Duration::from_secs(30))
    })
}

/// The time between replacements while none of them becomes ready.
pub fn after_futile_starts(goal: &Goal, starts: u32) -> Duration {
    let first = goal.start_timeout + goal.restart_after.unwrap_or_default();
    doubled(first, starts.saturating_sub(1), first.max(Duration::from_secs(600)))
}
