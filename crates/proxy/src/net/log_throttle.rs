//! Limits how often a fault is logged, since a line for each would let any client fill the disk.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const INTERVAL_MILLIS: u64 = 60_000;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Holds the earliest time of the next line, in milliseconds since `EPOCH`.
pub struct LogThrottle(AtomicU64);

impl LogThrottle {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn allow(&self) -> bool {
        let now = EPOCH.elapsed().as_millis() as u64;
        let postpone = |due| (due <= now).then_some(now + INTERVAL_MILLIS);
        self.0.fetch_update(Relaxed, Relaxed, postpone).is_ok()
    }
}
