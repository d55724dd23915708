//! One replica's address, and what is in flight to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use cutover_protocol::peers::TunnelRequest;
use cutover_protocol::proxy;
use cutover_spec::{AppProtocol, ReplicaName};
use tokio::sync::Notify;

use super::Counters;
use crate::sockets::COMPLAINT_INTERVAL;

/// Never used twice, even where a name or an address is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetId(u64);

/// Stands for a replica's name in a cookie. It is the same in every proxy, on every host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark(pub u64);

impl Mark {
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
    pub mark: Mark,
    pub address: SocketAddr,
    pub protocol: AppProtocol,
    /// What is asked for, where the address is that of another host's proxy.
    pub wish: Option<TunnelRequest>,
    pub counters: Arc<Counters>,
    in_flight: AtomicUsize,
    routed: AtomicBool,
    cut: AtomicBool,
    emptied: Notify,
    /// The times below are nanoseconds since this one.
    epoch: Instant,
    last_turn: AtomicU64,
    avoided_until: AtomicU64,
    next_complaint: AtomicU64,
}

impl Target {
    /// The targets of one route must share their `epoch`.
    pub fn new(
        wanted: &proxy::Target,
        wish: Option<TunnelRequest>,
        counters: Arc<Counters>,
        epoch: Instant,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: TargetId(NEXT_ID.fetch_add(1, Relaxed)),
            name: wanted.name.clone(),
            mark: Mark::of(&wanted.name),
            address: wanted.address,
            protocol: wanted.protocol,
            wish,
            counters,
            in_flight: AtomicUsize::new(0),
            routed: AtomicBool::new(true),
            cut: AtomicBool::new(false),
            emptied: Notify::new(),
            epoch,
            last_turn: AtomicU64::new(0),
            avoided_until: AtomicU64::new(0),
            next_complaint: AtomicU64::new(0),
        }
    }

    /// Counts a request, unless the target has left its route. Each `true` needs one [`Self::exit`].
    pub fn enter(&self, now: Instant) -> bool {
        self.in_flight.fetch_add(1, SeqCst);
        if !self.is_routed() {
            self.exit();
            return false;
        }
        self.last_turn.store(self.ticks(now), Relaxed);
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

    pub fn is_cut(&self) -> bool {
        self.cut.load(SeqCst)
    }

    /// Tells the workers to close what is left. There is no way back into a route from here.
    pub fn cut(&self) {
        self.cut.store(true, SeqCst);
    }

    pub fn last_turn(&self) -> u64 {
        self.last_turn.load(Relaxed)
    }

    pub fn is_avoided(&self, now: Instant) -> bool {
        self.ticks(now) < self.avoided_until.load(Relaxed)
    }

    pub fn avoid_for(&self, time: Duration) {
        self.avoided_until.store(self.ticks(Instant::now() + time), Relaxed);
    }

    /// Whether a failure may be logged. A line for each would let any client fill the disk.
    pub fn may_complain(&self) -> bool {
        let now = Instant::now();
        let put_off = |due| (due <= self.ticks(now)).then(|| self.ticks(now + COMPLAINT_INTERVAL));
        self.next_complaint.fetch_update(Relaxed, Relaxed, put_off).is_ok()
    }

    fn ticks(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_nanos() as u64
    }
}
