//! A response's body on its way through, a frame at a time.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Frame, SizeHint};

use super::buffer::BufferedResponse;
use super::pool::Lease;
use super::rules::{FileBody, Gzip};

/// The most that is read ahead, or waits to be written, on one connection.
pub const BUFFER: usize = 128 << 10;
/// The most that an HTTP/2 peer may send on one stream before it is passed on.
pub const STREAM_WINDOW: u32 = 512 << 10;

pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

/// hyper does not ask again after the last frame, so the end must be known with it.
pub fn is_last<E>(frame: &Option<Result<Frame<Bytes>, E>>, body: &impl Body) -> bool {
    match frame {
        Some(Ok(frame)) => frame.is_trailers() || body.is_end_stream(),
        Some(Err(_)) => false,
        None => true,
    }
}

/// A response's body. One from the app keeps its request in flight until it has been read.
pub enum Download {
    Text(Full<Bytes>),
    App {
        lease: Lease,
        events: bool,
    },
    /// One from the app, of which nothing is left.
    Ended,
    Buffered(BufferedResponse),
    File(Box<FileBody>),
    Gzip(Box<Gzip>),
}

impl Download {
    pub fn text(text: impl Into<Bytes>) -> Self {
        Self::Text(Full::new(text.into()))
    }

    /// Whether its source named no length.
    pub fn is_stream(&self) -> bool {
        match self {
            Self::Gzip(gzip) => gzip.plain.is_stream(),
            _ => self.size_hint().exact().is_none(),
        }
    }

    /// `events` says that it is an event stream.
    pub fn from_app(lease: Lease, events: bool) -> Self {
        let is_empty = lease.connection.sender.is_end_stream();
        let mut body = Self::App { lease, events };
        if is_empty {
            body.finish();
        }
        body
    }

    fn finish(&mut self) {
        if let Self::App { lease, .. } = std::mem::replace(self, Self::Ended) {
            lease.finish();
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        let (lease, events) = match this {
            Self::Text(text) => {
                return Pin::new(text).poll_frame(cx).map_err(|never| match never {});
            }
            Self::Buffered(body) => return Pin::new(body).poll_frame(cx),
            Self::File(file) => return Pin::new(&mut **file).poll_frame(cx),
            Self::Gzip(gzip) => return Pin::new(&mut **gzip).poll_frame(cx),
            Self::Ended => return Poll::Ready(None),
            Self::App { lease, events } => (lease, *events),
        };
        let frame = ready!(Pin::new(&mut lease.connection.sender).poll_frame(cx));
        // An event stream may end anywhere, and its client reconnects. Any other body that is cut
        // stays without its end mark, or a part would pass for the whole.
        if matches!(frame, Some(Err(_))) && events && lease.flight.is_cut() {
            return Poll::Ready(None);
        }
        if is_last(&frame, &lease.connection.sender) {
            this.finish();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Text(text) => text.is_end_stream(),
            Self::App { lease, .. } => lease.connection.sender.is_end_stream(),
            Self::Ended => true,
            Self::Buffered(body) => body.is_end_stream(),
            Self::File(file) => file.is_end_stream(),
            Self::Gzip(gzip) => gzip.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Text(text) => text.size_hint(),
            Self::App { lease, .. } => lease.connection.sender.size_hint(),
            Self::Ended => SizeHint::with_exact(0),
            Self::Buffered(body) => body.size_hint(),
            Self::File(file) => file.size_hint(),
            Self::Gzip(_) => SizeHint::default(),
        }
    }
}
