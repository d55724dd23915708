//! Streams a response's body from its source: the app, a buffer, a file or the proxy itself.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::Full;
use hyper::HeaderMap;
use hyper::body::{Body, SizeHint};

use crate::message::{
    BodyError, BufferedResponse, FileBody, Gzip, NextFrame, Storage, headers, is_last,
};
use crate::upstream::Checkout;

/// The kernel's buffers take a body of this size whole, so the app does not wait for it to be read.
const FITS_IN_SOCKET: u64 = 32 << 10;

pub type ProxyResponse = hyper::Response<ResponseBody>;

/// A response's body. One from the app keeps its request in flight until it has been read.
pub enum ResponseBody {
    Text(Full<Bytes>),
    App { checkout: Checkout, is_event_stream: bool },

    Buffered(BufferedResponse<Self>),
    File(Box<FileBody>),
    Gzip(Box<Gzip<Self>>),
}

impl ResponseBody {
    pub fn text(text: impl Into<Bytes>) -> Self {
        Self::Text(Full::new(text.into()))
    }

    /// Whether its length is unknown, before any compression.
    pub fn is_stream(&self) -> bool {
        match self {
            Self::Gzip(gzip) => gzip.plain.is_stream(),
            _ => self.size_hint().exact().is_none(),
        }
    }

    pub fn from_app(checkout: Checkout, headers: &HeaderMap) -> Self {
        let sender = &checkout.connection.sender;
        let is_empty = sender.is_end_stream();
        let is_event_stream =
            sender.size_hint().exact().is_none() && headers::is_event_stream(headers);
        let mut body = Self::App { checkout, is_event_stream };
        if is_empty {
            body.finish();
        }
        body
    }

    /// Reads ahead of a slow client, unless the body is small.
    pub fn buffered(self, storage: &Arc<Storage>) -> Self {
        if self.size_hint().exact().is_some_and(|length| length <= FITS_IN_SOCKET) {
            return self;
        }
        Self::Buffered(BufferedResponse::new(self, storage))
    }

    fn finish(&mut self) {
        if let Self::App { checkout, .. } = std::mem::replace(self, Self::text("")) {
            checkout.finish();
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let this = self.get_mut();
        let (checkout, is_event_stream) = match this {
            Self::Text(text) => {
                return Pin::new(text).poll_frame(cx).map_err(|never| match never {});
            }
            Self::Buffered(body) => return Pin::new(body).poll_frame(cx),
            Self::File(file) => return Pin::new(&mut **file).poll_frame(cx),
            Self::Gzip(gzip) => return Pin::new(&mut **gzip).poll_frame(cx),

            Self::App { checkout, is_event_stream } => (checkout, *is_event_stream),
        };
        let frame = ready!(Pin::new(&mut checkout.connection.sender).poll_frame(cx));
        // An event stream may end anywhere, and its client reconnects. Any other aborted body must
        // fail, or the client would take a part for the whole.
        if matches!(frame, Some(Err(_))) && is_event_stream && checkout.in_flight.is_aborted() {
            return Poll::Ready(None);
        }
        if is_last(&frame, &checkout.connection.sender) {
            this.finish();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Text(text) => text.is_end_stream(),
            Self::App { checkout, .. } => checkout.connection.sender.is_end_stream(),

            Self::Buffered(body) => body.is_end_stream(),
            Self::File(file) => file.is_end_stream(),
            Self::Gzip(gzip) => gzip.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Text(text) => text.size_hint(),
            Self::App { checkout, .. } => checkout.connection.sender.size_hint(),

            Self::Buffered(body) => body.size_hint(),
            Self::File(file) => file.size_hint(),
            Self::Gzip(_) => SizeHint::default(),
        }
    }
}
