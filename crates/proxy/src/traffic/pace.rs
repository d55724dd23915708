//! What a client's connection waits for, and since when.
//!
//! A request only sets cells here. The roster's round reads the clock, so no connection has a timer.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use cutover_spec::ConnectionLimits;

/// An HTTP/1 connection that has been idle for this long gives up its buffers.
const REST_AFTER: Duration = Duration::from_millis(500);

pub struct Pace {
    limits: ConnectionLimits,
    requests: Cell<u32>,
    /// With no request open: whether the head of one is due.
    owes_head: Cell<bool>,
    /// The last write could not go on.
    is_blocked: Cell<bool>,
    sent: Cell<u64>,
    /// The first round that saw the present wait.
    since: Cell<Option<Instant>>,
    mode: Cell<Mode>,
    order: Cell<Option<Order>>,
    waker: RefCell<Option<Waker>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Waits for the first bytes of a request.
    Resting,
    Http1,
    Http2,
    /// HTTP/1, after a `Connection: close`.
    Closing,
    /// HTTP/2, after its GOAWAY.
    Leaving,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Head,
    NextRequest,
    Reader,
    /// The open requests have time-outs of their own.
    Requests,
}

/// A later one overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// Give up the buffers, if still idle.
    Rest,
    /// Send a GOAWAY, and serve what is open or already on its way.
    Leave,
    /// Close, if still idle.
    Vacate,
    /// The proxy is ending: send the last bytes.
    Finish,
    Close,
}

impl Pace {
    pub fn new(limits: ConnectionLimits) -> Self {
        Self {
            limits,
            requests: Cell::new(0),
            owes_head: Cell::new(true),
            is_blocked: Cell::new(false),
            sent: Cell::new(0),
            since: Cell::new(None),
            mode: Cell::new(Mode::Resting),
            order: Cell::new(None),
            waker: RefCell::new(None),
        }
    }

    pub fn set_mode(&self, mode: Mode) {
        self.mode.set(mode);
        if mode == Mode::Leaving {
            self.since.set(None);
        }
    }

    pub fn is_closing(&self) -> bool {
        self.mode.get() == Mode::Closing
    }

    pub fn begin_request(&self) {
        self.requests.set(self.requests.get() + 1);
        self.owes_head.set(false);
        self.moved();
    }

    pub fn end_request(&self) {
        self.requests.set(self.requests.get() - 1);
        self.moved();
    }

    /// Bytes have come. Returns whether they belong to the head of an HTTP/1 request.
    pub fn heard(&self) -> bool {
        let is_head = self.mode.get() == Mode::Http1 && self.requests.get() == 0;
        if self.is_closing() || (is_head && !self.owes_head.replace(true)) {
            self.moved();
        }
        is_head
    }

    /// How many bytes have been written.
    pub fn sent(&self) -> u64 {
        self.sent.get()
    }

    pub fn wrote(&self, bytes: usize, is_blocked: bool) {
        self.sent.set(self.sent.get() + bytes as u64);
        if self.is_blocked.replace(is_blocked) != is_blocked {
            self.since.set(None);
        }
    }

    /// Further requests do not excuse a client that reads nothing.
    fn moved(&self) {
        if !self.is_blocked.get() {
            self.since.set(None);
        }
    }

    pub fn wait(&self) -> (Wait, Option<Instant>) {
        let wait = match (self.is_blocked.get(), self.requests.get(), self.owes_head.get()) {
            (true, _, _) => Wait::Reader,
            (false, 1.., _) => Wait::Requests,
            (false, 0, true) => Wait::Head,
            (false, 0, false) => Wait::NextRequest,
        };
        (wait, self.since.get())
    }

    /// Whether it is one of HTTP/1, or has yet to say, and no request is open or on its way.
    pub fn is_idle(&self) -> bool {
        matches!(
            (self.mode.get(), self.wait()),
            (Mode::Resting, _) | (Mode::Http1, (Wait::NextRequest, Some(_)))
        )
    }

    /// The roster's round.
    pub fn check(&self, now: Instant) {
        let (wait, since) = self.wait();
        let Some(since) = since else { return self.since.set(Some(now)) };
        let (waited, limits) = (now - since, &self.limits);
        let order = match (wait, self.mode.get()) {
            (Wait::Reader, _) if waited >= limits.client_timeout => Order::Close,
            (Wait::Head, Mode::Http2) if waited >= limits.header_timeout => Order::Leave,
            (Wait::NextRequest, Mode::Http2) if waited >= limits.idle_timeout => Order::Leave,
            (Wait::Head, _) | (Wait::NextRequest, Mode::Leaving)
                if waited >= limits.header_timeout =>
            {
                Order::Close
            }
            (Wait::NextRequest, _) if waited >= limits.idle_timeout => Order::Close,
            (Wait::NextRequest, Mode::Http1 | Mode::Closing) if waited >= REST_AFTER => Order::Rest,
            _ => return,
        };
        self.give(order);
    }

    /// HTTP/1 has no way to say it but in a response.
    pub fn send_away(&self) {
        if self.mode.get() == Mode::Http2 {
            self.give(Order::Leave);
        }
    }

    pub fn vacate(&self) {
        if self.is_idle() {
            self.give(Order::Vacate);
        }
    }

    pub fn give(&self, order: Order) {
        self.order.set(self.order.get().max(Some(order)));
        if let Some(waker) = &*self.waker.borrow() {
            waker.wake_by_ref();
        }
    }

    /// Runs `work` until it ends or an order comes. Only the connection's own task may call it.
    pub async fn until_order<T>(&self, work: impl Future<Output = T>) -> Result<T, Order> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
            Poll::Pending => self.poll_order(cx).map(Err),
        })
        .await
    }

    /// For work that has nothing to finish.
    pub async fn until_dismissed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            match self.until_order(&mut work).await {
                Ok(outcome) => return Some(outcome),
                Err(Order::Vacate) if self.is_idle() => return None,
                Err(Order::Rest | Order::Leave | Order::Vacate) => {}
                Err(Order::Finish | Order::Close) => return None,
            }
        }
    }

    fn poll_order(&self, cx: &Context<'_>) -> Poll<Order> {
        self.waker.borrow_mut().get_or_insert_with(|| cx.waker().clone());
        self.order.take().map_or(Poll::Pending, Poll::Ready)
    }
}
