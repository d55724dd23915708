//! Keeps requests from a trial that is plainly failing, until its tally has been read.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

const BLOWN: u64 = u64::MAX;

#[derive(Default)]
pub struct Fuse {
    /// 0 while there is no fuse.
    limit: AtomicU32,
    /// [`BLOWN`], or the failures in the high half and the successes in the low. In one word, so
    /// that failures from before a reset cannot blow it afterwards.
    state: AtomicU64,
}

impl Fuse {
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
            let blows = failures >= limit && failures >= successes;
            let next = if blows { BLOWN } else { u64::from(failures) << 32 | u64::from(successes) };
            (state != BLOWN).then_some(next)
        });
    }

    pub fn is_blown(&self) -> bool {
        self.state.load(Relaxed) == BLOWN
    }

    pub fn reset(&self) {
        self.state.store(0, Relaxed);
    }
}
