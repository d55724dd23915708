//! What the proxy has seen of one revision of one service.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use cutover_plan::tally::{RequestStats, bucket};
use cutover_spec::{Revision, ServiceName};

use hyper::StatusCode;

use super::fuse::Fuse;
use super::waiting::Waiting;

/// Shared by the revision's targets, and passed on from each route to the next.
pub struct Counters {
    pub service: ServiceName,
    pub revision: Revision,
    pub waiting: Waiting,
    pub fuse: Fuse,
    /// The requests that were split while it was on trial.
    splits: AtomicU64,
    /// The answers from 1xx to 5xx.
    classes: [AtomicU64; 5],
    latency_micros: AtomicU64,
    failed: AtomicU64,
    /// Their sum is the number of answers.
    latency: [AtomicU64; 1 << u8::BITS],
}

impl Counters {
    pub fn new(service: ServiceName, revision: Revision) -> Self {
        Self {
            service,
            revision,
            waiting: Waiting::new(Instant::now()),
            fuse: Fuse::default(),
            splits: AtomicU64::new(0),
            classes: Default::default(),
            latency_micros: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            latency: std::array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    pub fn count_answer(&self, latency: Duration, status: StatusCode) {
        self.latency[usize::from(bucket(latency))].fetch_add(1, Relaxed);
        self.latency_micros.fetch_add(latency.as_micros() as u64, Relaxed);
        if let Some(class) = self.classes.get(usize::from(status.as_u16() / 100) - 1) {
            class.fetch_add(1, Release);
        }
        self.fuse.count(status.is_server_error());
    }

    /// The answers from 1xx to 5xx.
    pub fn by_class(&self) -> [u64; 5] {
        self.classes.each_ref().map(|count| count.load(Acquire))
    }

    pub fn total_latency(&self) -> Duration {
        Duration::from_micros(self.latency_micros.load(Relaxed))
    }

    pub fn count_failure(&self) {
        self.failed.fetch_add(1, Relaxed);
        self.fuse.count(true);
    }

    pub fn next_split(&self) -> u64 {
        self.splits.fetch_add(1, Relaxed)
    }

    pub fn read(&self) -> RequestStats {
        // Written last and read first, so that there are never more errors than answers.
        let [.., server_errors] = self.by_class();
        let counts = (0..=u8::MAX).zip(self.latency.iter().map(|count| count.load(Relaxed)));
        let latency = BTreeMap::from_iter(counts.filter(|(_, count)| *count > 0));
        RequestStats {
            answered: latency.values().sum(),
            server_errors,
            failed: self.failed.load(Relaxed),
            latency,
            waiting: self.waiting.by_age(Instant::now()),
        }
    }
}
