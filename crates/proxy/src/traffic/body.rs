//! Bodies on their way through, a frame at a time.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::pool::Lease;

type Polled = Option<hyper::Result<Frame<Bytes>>>;

/// hyper does not ask again after the last frame, so the end must be known with it.
fn is_last(frame: &Polled, body: &Incoming) -> bool {
    match frame {
        Some(Ok(frame)) => frame.is_trailers() || body.is_end_stream(),
        Some(Err(_)) => false,
        None => true,
    }
}

/// A request's body. The default is empty.
#[derive(Default)]
pub struct Upload(Option<(Incoming, Progress)>);

#[derive(Clone, Default)]
pub struct Progress(Rc<Ending>);

#[derive(Default)]
struct Ending {
    has_come: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

impl Progress {
    pub fn is_complete(&self) -> bool {
        self.0.has_come.get()
    }

    /// Only one task may wait.
    pub async fn completed(&self) {
        std::future::poll_fn(|cx| {
            if self.is_complete() {
                return Poll::Ready(());
            }
            self.0.waiter.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    fn complete(&self) {
        self.0.has_come.set(true);
        if let Some(waiter) = self.0.waiter.take() {
            waiter.wake();
        }
    }
}

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self((!body.is_end_stream()).then(|| (body, Progress::default())))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn progress(&self) -> Option<Progress> {
        self.0.as_ref().map(|(_, progress)| progress.clone())
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let Some((body, progress)) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        if is_last(&frame, body) {
            progress.complete();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

/// A response's body. One from the app keeps its request in flight until it has been read.
pub enum Download {
    Text(Full<Bytes>),
    App { body: Incoming, lease: Option<Lease>, events: bool },
}

impl Download {
    pub fn text(text: impl Into<Bytes>) -> Self {
        Self::Text(Full::new(text.into()))
    }

    /// `events` says that it is an event stream.
    pub fn from_app(body: Incoming, lease: Lease, events: bool) -> Self {
        if body.is_end_stream() {
            lease.finish();
            return Self::App { body, lease: None, events };
        }
        Self::App { body, lease: Some(lease), events }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let (body, lease, events) = match self.get_mut() {
            Self::Text(text) => {
                return Pin::new(text).poll_frame(cx).map_err(|never| match never {});
            }
            Self::App { body, lease, events } => (body, lease, *events),
        };
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        if let Some(lease) = lease.take_if(|_| is_last(&frame, body)) {
            lease.finish();
        }
        // An event stream may end anywhere, and its client reconnects. Any other body that is cut
        // stays without its end mark, or a part would pass for the whole.
        let failed = matches!(frame, Some(Err(_)));
        if failed && events && lease.as_ref().is_some_and(|lease| lease.flight.is_cut()) {
            return Poll::Ready(None);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Text(text) => text.is_end_stream(),
            Self::App { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Text(text) => text.size_hint(),
            Self::App { body, .. } => body.size_hint(),
        }
    }
}
