//! Pools one worker's idle connections to the apps, and counts its requests in flight.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cutover_protocol::peers::RELAY_LIFE;
use tokio_util::sync::CancellationToken;

use super::Sender;
use crate::routing::{Target, TargetId};

pub const MAX_IDLE: Duration = Duration::from_secs(30);
/// Far less than any app's idle timeout. If the app closes a connection just as a request is sent,
/// there is no way to tell whether it has read the request.
pub const SAFE_IDLE: Duration = Duration::from_millis(50);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub struct Pool {
    pools: RefCell<BTreeMap<TargetId, Rc<TargetPool>>>,
    closing: CancellationToken,
}

/// One worker's connections to one target.
struct TargetPool {
    target: Arc<Target>,
    /// The most recently used is last.
    idle: RefCell<Vec<Connection>>,
    sweeping: Cell<bool>,
    abort_token: CancellationToken,
}

pub struct Connection {
    pub sender: Sender,
    /// When the head of its last response came, if it has had one. The app's idle timer may run
    /// from then, while a slow client still reads the body out of the kernel's buffers.
    pub last_response: Option<Instant>,
    /// A tunnel to another host takes no new request after this.
    expires: Option<Instant>,
}

/// Counts a request as in flight to its target, for as long as it lives.
pub struct InFlight(Rc<TargetPool>);

/// A request in flight, with its connection. Dropping it closes the connection.
pub struct Checkout {
    pub in_flight: InFlight,
    pub connection: Connection,
}

impl Pool {
    pub fn new(closing: CancellationToken) -> Self {
        Self { pools: RefCell::default(), closing }
    }

    /// `None` if the target has left its route.
    pub fn enter(&self, target: &Arc<Target>, now: Instant) -> Option<InFlight> {
        if !target.enter(now) {
            return None;
        }
        let mut pools = self.pools.borrow_mut();
        let pool = pools.entry(target.id).or_insert_with(|| {
            Rc::new(TargetPool {
                target: target.clone(),
                idle: RefCell::default(),
                sweeping: Cell::new(false),
                abort_token: self.closing.child_token(),
            })
        });
        Some(InFlight(pool.clone()))
    }

    /// Closes the idle connections of removed targets, and all connections of aborted ones.
    pub fn prune(&self) {
        self.pools.borrow_mut().retain(|_, pool| {
            if pool.target.is_routed() {
                return true;
            }
            pool.idle.borrow_mut().clear();
            if pool.target.is_aborted() {
                pool.abort_token.cancel();
                return false;
            }
            pool.target.in_flight() > 0
        });
    }
}

impl Connection {
    pub fn new(sender: Sender, target: &Target) -> Self {
        let expires = target.tunnel.as_ref().map(|_| Instant::now() + RELAY_LIFE);
        Self { sender, last_response: None, expires }
    }

    fn is_fresh(&self, age: Duration, now: Instant) -> bool {
        self.last_response
            .is_some_and(|last_response| now.saturating_duration_since(last_response) < age)
            && self.expires.is_none_or(|expires| now < expires)
    }
}

impl InFlight {
    pub fn target(&self) -> &Target {
        &self.0.target
    }

    pub fn abort_token(&self) -> &CancellationToken {
        &self.0.abort_token
    }

    /// The flag is set before the worker cancels the token, and the app may stop in between.
    pub fn is_aborted(&self) -> bool {
        self.0.target.is_aborted() || self.0.abort_token.is_cancelled()
    }

    /// Whether a new connection would reach the same replica. Another host chooses anew each time.
    pub fn can_reconnect(&self) -> bool {
        self.0.target.tunnel.is_none()
    }

    /// The most recently used connection, if it has been idle for less than `max_idle`. An older
    /// one is closed, so that the one opened in its place does not grow the pool.
    pub fn reuse(&self, max_idle: Duration, now: Instant) -> Option<Connection> {
        let max_idle = if self.can_reconnect() { max_idle } else { max_idle.min(SAFE_IDLE) };
        let mut idle = self.0.idle.borrow_mut();
        let newest = std::iter::from_fn(|| idle.pop()).find(|idle| idle.sender.is_ready())?;
        newest.is_fresh(max_idle, now).then_some(newest)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.target.exit();
    }
}

impl Checkout {
    pub fn target(&self) -> &Target {
        self.in_flight.target()
    }

    /// Ends a request whose response has been read to its end, and keeps the connection.
    pub fn finish(mut self) {
        self.connection.sender.finish();
        let pool = &self.in_flight.0;
        if pool.target.is_routed() && self.connection.sender.is_ready() {
            pool.idle.borrow_mut().push(self.connection);
            if !pool.sweeping.replace(true) {
                tokio::task::spawn_local(sweep(pool.clone()));
            }
        }
    }
}

/// Runs only while there are idle connections, so that an idle proxy never wakes.
async fn sweep(pool: Rc<TargetPool>) {
    let interval = if pool.target.tunnel.is_some() { RELAY_LIFE / 4 } else { SWEEP_INTERVAL };
    while pool.sweeping.get() {
        tokio::time::sleep(interval).await;
        let now = Instant::now();
        let mut idle = pool.idle.borrow_mut();
        idle.retain(|idle| idle.sender.is_ready() && idle.is_fresh(MAX_IDLE, now));
        pool.sweeping.set(!idle.is_empty());
    }
}
