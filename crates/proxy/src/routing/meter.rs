//! What the proxy counts of a service as a whole.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cutover_spec::ServiceName;
use hyper::StatusCode;

const FIRST_STATUS: u16 = 200;

/// Passed on from each route to the next.
pub struct Meter {
    pub service: ServiceName,
    /// The answers that no replica gave, by status.
    own_answers: [AtomicU64; 400],
    pub dropped_lines: AtomicU64,
}

impl Meter {
    pub fn new(service: ServiceName) -> Self {
        let own_answers = std::array::from_fn(|_| AtomicU64::new(0));
        Self { service, own_answers, dropped_lines: AtomicU64::new(0) }
    }

    pub fn count_own_answer(&self, status: StatusCode) {
        let index = status.as_u16().checked_sub(FIRST_STATUS);
        if let Some(count) = index.and_then(|index| self.own_answers.get(usize::from(index))) {
            count.fetch_add(1, Relaxed);
        }
    }

    /// Each status that it has given, and how often.
    pub fn own_answers(&self) -> impl Iterator<Item = (u16, u64)> {
        let counts = self.own_answers.iter().map(|count| count.load(Relaxed));
        (FIRST_STATUS..).zip(counts).filter(|(_, count)| *count > 0)
    }
}
