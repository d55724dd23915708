//! Tracks each replica that requests are sent to: its requests in flight, backoff and draining.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use cutover_protocol::peers::TunnelRequest;
use cutover_protocol::proxy;
use cutover_spec::{AppProtocol, ReplicaName};
use tokio::sync::Notify;

use super::RevisionCounters;
use crate::net::LogThrottle;

/// Never reused, even if a name or an address is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetId(u64);

/// Stands for a replica's name in a cookie. It is the same in every proxy, on every host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StickyId(pub u64);

impl StickyId {
    fn of(name: &ReplicaName) -> Self {
        let hash = blake3::hash(name.as_str().as_bytes());
        Self(u64::from_be_bytes(std::array::from_fn(|index| hash.as_bytes()[index])))
    }
}

/// A request counts itself and then reads `routed`; a drain clears `routed` and then reads the
/// count. Both are `SeqCst`, so the request sees that the target left, or the drain sees the request.
pub struct Target {
    pub id: TargetId,
    pub name: ReplicaName,
    pub sticky_id: StickyId,
    pub address: SocketAddr,
    pub protocol: AppProtocol,
    /// Set if the address is another host's proxy: the tunnel to request there.
    pub tunnel: Option<TunnelRequest>,
    pub counters: Arc<RevisionCounters>,
    pub log_throttle: LogThrottle,
    in_flight: AtomicUsize,
    routed: AtomicBool,
    aborted: AtomicBool,
    emptied: Notify,
    /// The times below are nanoseconds since this one.
    epoch: Instant,
    last_used: AtomicU64,
    backoff_until: AtomicU64,
}

impl Target {
    /// The targets of one route must share their `epoch`.
    pub fn new(
        wanted: &proxy::Target,
        tunnel: Option<TunnelRequest>,
        counters: Arc<RevisionCounters>,
        epoch: Instant,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: TargetId(NEXT_ID.fetch_add(1, Relaxed)),
            name: wanted.name.clone(),
            sticky_id: StickyId::of(&wanted.name),
            address: wanted.address,
            protocol: wanted.protocol,
            tunnel,
            counters,
            in_flight: AtomicUsize::new(0),
            routed: AtomicBool::new(true),
            aborted: AtomicBool::new(false),
            emptied: Notify::new(),
            epoch,
            last_used: AtomicU64::new(0),
            backoff_until: AtomicU64::new(0),
            log_throttle: LogThrottle::new(),
        }
    }

    /// Counts a request, unless the target was removed. Each `true` needs one [`Self::exit`].
    pub fn enter(&self, now: Instant) -> bool {
        self.in_flight.fetch_add(1, SeqCst);
        if !self.is_routed() {
            self.exit();
            return false;
        }
        self.last_used.store(self.ticks(now), Relaxed);
        true
    }

    pub fn exit(&self) {
        if self.in_flight.fetch_sub(1, SeqCst) == 1 && !self.is_routed() {
            self.emptied.notify_waiters();
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(SeqCst)
    }

    /// Completes once nothing is in flight. Only a target that has left its route wakes it.
    pub async fn drained(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.in_flight() == 0 {
                return;
            }
            emptied.await;
        }
    }

    pub fn is_routed(&self) -> bool {
        self.routed.load(SeqCst)
    }

    pub fn set_routed(&self, routed: bool) {
        self.routed.store(routed, SeqCst);
    }

    pub fn is_aborted(&self) -> bool {
        self.aborted.load(SeqCst)
    }

    /// Tells the workers to close its connections. The target is never routed again.
    pub fn abort(&self) {
        self.aborted.store(true, SeqCst);
    }

    /// The lowest is chosen: the fewest requests in flight, and then the least recently used. One
    /// that has just failed comes last, since it would always have the fewest.
    pub fn load_rank(&self, now: Instant) -> (bool, usize, u64) {
        (self.is_backed_off(now), self.in_flight(), self.last_used.load(Relaxed))
    }

    pub fn is_backed_off(&self, now: Instant) -> bool {
        self.ticks(now) < self.backoff_until.load(Relaxed)
    }

    pub fn back_off(&self, time: Duration) {
        self.backoff_until.store(self.ticks(Instant::now() + time), Relaxed);
    }

    fn ticks(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_nanos() as u64
    }
}
