//! Limits one worker's client connections, evicts idle ones, and runs their timeouts.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cutover_spec::ConnectionLimits;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{Command, ConnectionState, WaitingFor, WorkerStatus};
use crate::routing::Entrypoint;

/// A timeout is never early, and at most two ticks late.
const TICK: Duration = Duration::from_millis(250);
/// An eviction closes one in this many idle connections, so that the next clients need none.
const EVICT_ONE_IN: usize = 64;

/// How many connections each entrypoint has, over all workers.
#[derive(Default)]
pub struct ConnectionCounts(Mutex<BTreeMap<Entrypoint, Count>>);

type Count = Arc<AtomicU32>;

pub struct Connections {
    counts: Arc<ConnectionCounts>,
    /// This worker's share of the file descriptors that are for clients.
    capacity: usize,
    /// In the order of their arrival.
    entries: RefCell<BTreeMap<u64, (Rc<ConnectionState>, Count)>>,
    next_key: Cell<u64>,
    added: Notify,
}

/// Counts a connection against its entrypoint's limit.
pub struct ConnectionPermit(Count);

/// Keeps a connection subject to timeouts and eviction. An upgraded connection outlives it.
pub struct Registration {
    connections: Rc<Connections>,
    key: u64,
    pub state: Rc<ConnectionState>,
}

impl ConnectionCounts {
    fn of(&self, entrypoint: &Entrypoint) -> Count {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        counts.entry(entrypoint.clone()).or_default().clone()
    }
}

impl Connections {
    pub fn new(counts: Arc<ConnectionCounts>, capacity: usize) -> Self {
        let (entries, next_key, added) = Default::default();
        Self { counts, capacity, entries, next_key, added }
    }

    /// Returns `None` if the entrypoint is full, and its connections on this worker are all busy.
    pub fn admit(
        self: &Rc<Self>,
        entrypoint: &Entrypoint,
        limits: ConnectionLimits,
    ) -> Option<(ConnectionPermit, Registration)> {
        let permit = ConnectionPermit(self.counts.of(entrypoint));
        let is_full = permit.0.fetch_add(1, Relaxed) >= limits.connections;
        if is_full && !self.evict(|count| Arc::ptr_eq(count, &permit.0)) {
            return None;
        }
        if self.entries.borrow().len() >= self.capacity {
            self.evict_idle();
        }
        let (key, state) = (self.next_key.get(), Rc::new(ConnectionState::new(limits)));
        self.next_key.set(key + 1);
        self.entries.borrow_mut().insert(key, (state.clone(), permit.0.clone()));
        self.added.notify_one();
        Some((permit, Registration { connections: self.clone(), key, state }))
    }

    /// Frees some file descriptors, if any connection is idle.
    pub fn evict_idle(&self) {
        self.evict(|_| true);
    }

    /// Closes connections that have no request open: those stalled in a head first, then the idle
    /// ones, each by age, and last those that were active just now.
    fn evict(&self, is_candidate: impl Fn(&Count) -> bool) -> bool {
        let mut entries = self.entries.borrow_mut();
        let mut idle = Vec::new();
        for (key, (state, count)) in entries.iter() {
            let (wait, since) = state.wait();
            if matches!(wait, WaitingFor::Head | WaitingFor::NextRequest) && is_candidate(count) {
                idle.push((since.is_none(), wait, since, *key));
            }
        }
        idle.sort_unstable();
        for (.., key) in idle.iter().take(idle.len().div_ceil(EVICT_ONE_IN)) {
            if let Some((state, _)) = entries.remove(key) {
                state.send_command(Command::Close);
            }
        }
        !idle.is_empty()
    }

    /// Checks each connection once a tick. With none it sleeps, so an idle proxy never wakes.
    pub async fn enforce_timeouts(self: Rc<Self>, status: Arc<WorkerStatus>) {
        loop {
            while self.entries.borrow().is_empty() {
                self.added.notified().await;
            }
            if status.closing.run_until_cancelled(sleep(TICK)).await.is_none() {
                self.for_each(|state| state.send_command(Command::Finish));
                sleep(TICK).await;
            }
            if status.has_handed_over() {
                self.for_each(ConnectionState::go_away);
            }
            if status.closes_idle.load(SeqCst) {
                self.for_each(ConnectionState::close_if_idle);
            }
            let now = Instant::now();
            self.for_each(|state| state.check(now));
        }
    }

    fn for_each(&self, action: impl Fn(&ConnectionState)) {
        for (state, _) in self.entries.borrow().values() {
            action(state);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections.entries.borrow_mut().remove(&self.key);
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
