//! Stops requests to a canary that is clearly failing, until its statistics have been read.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

const OPEN: u64 = u64::MAX;

#[derive(Default)]
pub struct CircuitBreaker {
    /// How many failures open it. 0 disables it.
    limit: AtomicU32,
    /// [`OPEN`], or the failures in the high half and the successes in the low. They share a word,
    /// so that failures from before a reset cannot open it afterwards.
    state: AtomicU64,
}

impl CircuitBreaker {
    pub fn set_limit(&self, limit: Option<u32>) {
        self.limit.store(limit.map_or(0, |limit| limit.max(1)), Relaxed);
        if limit.is_none() {
            self.reset();
        }
    }

    pub fn count(&self, is_failure: bool) {
        let limit = self.limit.load(Relaxed);
        if limit == 0 {
            return;
        }
        let _ = self.state.fetch_update(Relaxed, Relaxed, |state| {
            let failures = ((state >> 32) as u32).saturating_add(is_failure.into());
            let successes = (state as u32).saturating_add((!is_failure).into());
            let opens = failures >= limit && failures >= successes;
            let next = if opens { OPEN } else { u64::from(failures) << 32 | u64::from(successes) };
            (state != OPEN).then_some(next)
        });
    }

    pub fn is_open(&self) -> bool {
        self.state.load(Relaxed) == OPEN
    }

    pub fn reset(&self) {
        self.state.store(0, Relaxed);
    }
}
