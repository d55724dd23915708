//! One worker's idle connections to the apps, and the guard of a request in flight.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cutover_protocol::peers::RELAY_LIFE;
use tokio_util::sync::CancellationToken;

use super::upstream::Sender;
use crate::routing::{Target, TargetId};

pub const MAX_IDLE: Duration = Duration::from_secs(30);
/// Far less than any app's idle timeout. When a request crosses the app's closing of a connection,
/// nothing tells whether the app has read it.
pub const SURELY_OPEN: Duration = Duration::from_millis(50);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub struct Pool {
    lanes: RefCell<BTreeMap<TargetId, Rc<Lane>>>,
    closing: CancellationToken,
}

/// One worker's way to one target.
struct Lane {
    target: Arc<Target>,
    /// The most recently used is last.
    idle: RefCell<Vec<Connection>>,
    sweeping: Cell<bool>,
    cut: CancellationToken,
}

pub struct Connection {
    pub sender: Sender,
    /// When the head of its last response came, if it has had one. The app's idle timer may run
    /// from then, while a slow client still reads the body out of the kernel's buffers.
    pub answered: Option<Instant>,
    /// One to another host takes no request after this.
    expires: Option<Instant>,
}

/// Counts a request as in flight to its target, for as long as it lives.
pub struct Flight(Rc<Lane>);

/// A request in flight, with its connection. To drop it closes the connection.
pub struct Lease {
    pub flight: Flight,
    pub connection: Connection,
}

impl Pool {
    pub fn new(closing: CancellationToken) -> Self {
        Self { lanes: RefCell::default(), closing }
    }

    /// `None` if the target has left its route.
    pub fn enter(&self, target: &Arc<Target>, now: Instant) -> Option<Flight> {
        if !target.enter(now) {
            return None;
        }
        let mut lanes = self.lanes.borrow_mut();
        let lane = lanes.entry(target.id).or_insert_with(|| {
            Rc::new(Lane {
                target: target.clone(),
                idle: RefCell::default(),
                sweeping: Cell::new(false),
                cut: self.closing.child_token(),
            })
        });
        Some(Flight(lane.clone()))
    }

    /// Closes the idle connections of targets that have left, and all of those that are cut.
    pub fn prune(&self) {
        self.lanes.borrow_mut().retain(|_, lane| {
            if lane.target.is_routed() {
                return true;
            }
            lane.idle.borrow_mut().clear();
            if lane.target.is_cut() {
                lane.cut.cancel();
                return false;
            }
            lane.target.in_flight() > 0
        });
    }
}

impl Connection {
    pub fn new(sender: Sender, target: &Target) -> Self {
        let expires = target.wish.as_ref().map(|_| Instant::now() + RELAY_LIFE);
        Self { sender, answered: None, expires }
    }

    fn is_younger(&self, age: Duration, now: Instant) -> bool {
        self.answered.is_some_and(|answered| now.saturating_duration_since(answered) < age)
            && self.expires.is_none_or(|expires| now < expires)
    }
}

impl Flight {
    pub fn target(&self) -> &Target {
        &self.0.target
    }

    pub fn cut(&self) -> &CancellationToken {
        &self.0.cut
    }

    /// The target knows before the worker does, and the app may be stopped in between.
    pub fn is_cut(&self) -> bool {
        self.0.target.is_cut() || self.0.cut.is_cancelled()
    }

    /// Whether a new connection would reach the same replica. Another host chooses one for each tunnel.
    pub fn can_reconnect(&self) -> bool {
        self.0.target.wish.is_none()
    }

    /// The most recently used connection, if it has been idle for less than `max_idle`. An older
    /// one is closed, so that the one opened in its place does not grow the pool.
    pub fn reuse(&self, max_idle: Duration, now: Instant) -> Option<Connection> {
        let max_idle = if self.can_reconnect() { max_idle } else { max_idle.min(SURELY_OPEN) };
        let mut idle = self.0.idle.borrow_mut();
        let newest = std::iter::from_fn(|| idle.pop()).find(|idle| idle.sender.is_ready())?;
        newest.is_younger(max_idle, now).then_some(newest)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.0.target.exit();
    }
}

impl Lease {
    /// Ends a request whose response has been read to its end, and keeps the connection.
    pub fn finish(mut self) {
        self.connection.sender.finish();
        let lane = &self.flight.0;
        if lane.target.is_routed() && self.connection.sender.is_ready() {
            lane.idle.borrow_mut().push(self.connection);
            if !lane.sweeping.replace(true) {
                tokio::task::spawn_local(sweep(lane.clone()));
            }
        }
    }
}

/// Runs only while there are idle connections, so that an idle proxy never wakes.
async fn sweep(lane: Rc<Lane>) {
    let interval = if lane.target.wish.is_some() { RELAY_LIFE / 4 } else { SWEEP_INTERVAL };
    while lane.sweeping.get() {
        tokio::time::sleep(interval).await;
        let now = Instant::now();
        let mut idle = lane.idle.borrow_mut();
        idle.retain(|idle| idle.sender.is_ready() && idle.is_younger(MAX_IDLE, now));
        lane.sweeping.set(!idle.is_empty());
    }
}
