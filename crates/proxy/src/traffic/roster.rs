//! One worker's connections: the round that times them out, and who goes when room is short.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cutover_spec::ConnectionLimits;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::pace::{Order, Pace, Wait};
use super::workers::Worker;
use crate::routing::Entrance;

/// A time-out is never early, and at most two of these late.
const ROUND: Duration = Duration::from_millis(250);
/// A search for room frees one connection in so many, which spares the next arrivals theirs.
const EVICT_ONE_IN: usize = 64;

/// How many connections each entrance has, over all workers.
#[derive(Default)]
pub struct Census(Mutex<BTreeMap<Entrance, Count>>);

type Count = Arc<AtomicU32>;

pub struct Roster {
    census: Arc<Census>,
    /// This worker's share of the file descriptors that are for clients.
    room: usize,
    /// In the order of their arrival.
    entries: RefCell<BTreeMap<u64, (Rc<Pace>, Count)>>,
    arrivals: Cell<u64>,
    filled: Notify,
}

/// Counts a connection against its entrance's limit.
pub struct Ticket(Count);

/// Keeps a connection in the round. A tunnel outlives it.
pub struct Watched {
    roster: Rc<Roster>,
    key: u64,
    pace: Rc<Pace>,
}

impl Census {
    fn of(&self, entrance: &Entrance) -> Count {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        counts.entry(entrance.clone()).or_default().clone()
    }
}

impl Roster {
    pub fn new(census: Arc<Census>, room: usize) -> Self {
        let (entries, arrivals, filled) = Default::default();
        Self { census, room, entries, arrivals, filled }
    }

    /// None if the entrance is full, and all of its connections here are at work.
    pub fn admit(
        self: &Rc<Self>,
        entrance: &Entrance,
        limits: ConnectionLimits,
    ) -> Option<(Ticket, Watched)> {
        let ticket = Ticket(self.census.of(entrance));
        let is_full = ticket.0.fetch_add(1, Relaxed) >= limits.connections;
        if is_full && !self.evict(|count| Arc::ptr_eq(count, &ticket.0)) {
            return None;
        }
        if self.entries.borrow().len() >= self.room {
            self.make_room();
        }
        let (key, pace) = (self.arrivals.get(), Rc::new(Pace::new(limits)));
        self.arrivals.set(key + 1);
        self.entries.borrow_mut().insert(key, (pace.clone(), ticket.0.clone()));
        self.filled.notify_one();
        Some((ticket, Watched { roster: self.clone(), key, pace }))
    }

    /// Frees some file descriptors, if any connection can be spared.
    pub fn make_room(&self) {
        self.evict(|_| true);
    }

    /// Closes connections that have no request open: those stalled in a head first, then the idle
    /// ones, each by age, and last those that have only just moved.
    fn evict(&self, is_candidate: impl Fn(&Count) -> bool) -> bool {
        let mut entries = self.entries.borrow_mut();
        let mut spare = Vec::new();
        for (key, (pace, count)) in entries.iter() {
            let (wait, since) = pace.wait();
            if matches!(wait, Wait::Head | Wait::NextRequest) && is_candidate(count) {
                spare.push((since.is_none(), wait, since, *key));
            }
        }
        spare.sort_unstable();
        for (.., key) in spare.iter().take(spare.len().div_ceil(EVICT_ONE_IN)) {
            if let Some((pace, _)) = entries.remove(key) {
                pace.give(Order::Close);
            }
        }
        !spare.is_empty()
    }

    fn each(&self, visit: impl Fn(&Pace)) {
        self.entries.borrow().values().for_each(|(pace, _)| visit(pace));
    }
}

/// Sleeps while there is no connection, so that an idle proxy never wakes.
pub async fn go_round(worker: Rc<Worker>) {
    let (roster, closing) = (&worker.roster, worker.closing());
    loop {
        while roster.entries.borrow().is_empty() {
            roster.filled.notified().await;
        }
        if closing.run_until_cancelled(sleep(ROUND)).await.is_none() {
            roster.each(|pace| pace.give(Order::Finish));
            sleep(ROUND).await;
        }
        if worker.has_handed_over() {
            roster.each(Pace::send_away);
        }
        if worker.is_vacating() {
            roster.each(Pace::vacate);
        }
        let now = Instant::now();
        roster.each(|pace| pace.check(now));
    }
}

impl Watched {
    pub fn pace(&self) -> &Rc<Pace> {
        &self.pace
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.roster.entries.borrow_mut().remove(&self.key);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
