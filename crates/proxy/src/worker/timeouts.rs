//! Tracks what a client connection is waiting for, and decides when that has timed out.
//!
//! A request only sets cells here. `connections` reads the clock once a tick, so no connection has a timer.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use cutover_spec::ConnectionLimits;

/// An HTTP/1 connection that has been idle for this long gives up its buffers.
const RELEASE_BUFFERS_AFTER: Duration = Duration::from_millis(500);

/// How long an aborted stream has to send its last bytes.
pub const CLOSE_GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ConnectionState {
    limits: ConnectionLimits,
    requests: Cell<u32>,
    /// With no request open: whether the head of one is due.
    awaits_head: Cell<bool>,
    /// The last write would have blocked.
    is_blocked: Cell<bool>,
    sent: Cell<u64>,
    /// The first tick that saw the current wait.
    since: Cell<Option<Instant>>,
    mode: Cell<Mode>,
    command: Cell<Option<Command>>,
    waker: RefCell<Option<Waker>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// Waits for the first bytes of a request.
    #[default]
    Idle,
    Http1,
    Http2,
    /// HTTP/1, after a `Connection: close`.
    Closing,
    /// HTTP/2, after its GOAWAY.
    GoingAway,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitingFor {
    Head,
    NextRequest,
    Reader,
    /// The open requests have timeouts of their own.
    Requests,
}

/// What a connection's task is told to do. A variant overrides those that are listed before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Command {
    /// Give up the buffers, if still idle.
    ReleaseBuffers,
    /// Send a GOAWAY, and serve what is open or already on its way.
    GoAway,
    /// Close, if still idle.
    CloseIfIdle,
    /// The proxy is ending: send the last bytes.
    Finish,
    Close,
}

impl ConnectionState {
    pub fn new(limits: ConnectionLimits) -> Self {
        Self { limits, awaits_head: Cell::new(true), ..Self::default() }
    }

    pub fn set_mode(&self, mode: Mode) {
        self.mode.set(mode);
        if mode == Mode::GoingAway {
            self.since.set(None);
        }
    }

    pub fn is_closing(&self) -> bool {
        self.mode.get() == Mode::Closing
    }

    pub fn begin_request(&self) {
        self.requests.set(self.requests.get() + 1);
        self.awaits_head.set(false);
        self.on_progress();
    }

    pub fn end_request(&self) {
        self.requests.set(self.requests.get() - 1);
        self.on_progress();
    }

    /// Returns whether the bytes that were just read belong to the head of an HTTP/1 request.
    pub fn on_read(&self) -> bool {
        let is_head = self.mode.get() == Mode::Http1 && self.requests.get() == 0;
        if self.is_closing() || (is_head && !self.awaits_head.replace(true)) {
            self.on_progress();
        }
        is_head
    }

    /// How many bytes have been written.
    pub fn sent(&self) -> u64 {
        self.sent.get()
    }

    pub fn on_write(&self, bytes: usize, is_blocked: bool) {
        self.sent.set(self.sent.get() + bytes as u64);
        if self.is_blocked.replace(is_blocked) != is_blocked {
            self.since.set(None);
        }
    }

    /// Restarts the timeout, unless the client has stopped reading.
    fn on_progress(&self) {
        if !self.is_blocked.get() {
            self.since.set(None);
        }
    }

    pub fn wait(&self) -> (WaitingFor, Option<Instant>) {
        let wait = match (self.is_blocked.get(), self.requests.get(), self.awaits_head.get()) {
            (true, _, _) => WaitingFor::Reader,
            (false, 1.., _) => WaitingFor::Requests,
            (false, 0, true) => WaitingFor::Head,
            (false, 0, false) => WaitingFor::NextRequest,
        };
        (wait, self.since.get())
    }

    /// Whether no request is open or arriving. An HTTP/2 connection is never idle in this sense.
    pub fn is_idle(&self) -> bool {
        matches!(
            (self.mode.get(), self.wait()),
            (Mode::Idle, _) | (Mode::Http1, (WaitingFor::NextRequest, Some(_)))
        )
    }

    /// Applies the timeouts. It is called once a tick.
    pub fn check(&self, now: Instant) {
        let (wait, since) = self.wait();
        let Some(since) = since else { return self.since.set(Some(now)) };
        let (waited, limits) = (now - since, &self.limits);
        let command = match (wait, self.mode.get()) {
            (WaitingFor::Reader, _) if waited >= limits.client_timeout => Command::Close,
            (WaitingFor::Head, Mode::Http2) if waited >= limits.header_timeout => Command::GoAway,
            (WaitingFor::NextRequest, Mode::Http2) if waited >= limits.idle_timeout => {
                Command::GoAway
            }
            (WaitingFor::Head, _) | (WaitingFor::NextRequest, Mode::GoingAway)
                if waited >= limits.header_timeout =>
            {
                Command::Close
            }
            (WaitingFor::NextRequest, _) if waited >= limits.idle_timeout => Command::Close,
            (WaitingFor::NextRequest, Mode::Http1 | Mode::Closing)
                if waited >= RELEASE_BUFFERS_AFTER =>
            {
                Command::ReleaseBuffers
            }
            _ => return,
        };
        self.send_command(command);
    }

    /// Only for HTTP/2. An HTTP/1 client can be told to leave only in a response.
    pub fn go_away(&self) {
        if self.mode.get() == Mode::Http2 {
            self.send_command(Command::GoAway);
        }
    }

    pub fn close_if_idle(&self) {
        if self.is_idle() {
            self.send_command(Command::CloseIfIdle);
        }
    }

    pub fn send_command(&self, command: Command) {
        self.command.set(self.command.get().max(Some(command)));
        if let Some(waker) = &*self.waker.borrow() {
            waker.wake_by_ref();
        }
    }

    /// Runs `work` until it ends or a command comes. Only the connection's own task may call it.
    pub async fn until_command<T>(&self, work: impl Future<Output = T>) -> Result<T, Command> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
            Poll::Pending => self.poll_command(cx).map(Err),
        })
        .await
    }

    /// Runs `work` until it ends or the connection must close.
    pub async fn until_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            match self.until_command(&mut work).await {
                Ok(outcome) => return Some(outcome),
                Err(Command::CloseIfIdle) if self.is_idle() => return None,
                Err(Command::ReleaseBuffers | Command::GoAway | Command::CloseIfIdle) => {}
                Err(Command::Finish | Command::Close) => return None,
            }
        }
    }

    fn poll_command(&self, cx: &Context<'_>) -> Poll<Command> {
        self.waker.borrow_mut().get_or_insert_with(|| cx.waker().clone());
        self.command.take().map_or(Poll::Pending, Poll::Ready)
    }
}
