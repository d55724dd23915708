//! One connection to an app.
//!
//! HTTP/1.1 is spoken here, on httparse, and not by hyper's client. That runs as a task of its own,
//! and passing each request, head and frame between two tasks costs more than all else that the
//! proxy does outside the kernel.

mod decoder;
mod h2c;
mod http1;
mod link;
mod request;
mod response;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use cutover_spec::AppProtocol;
use hyper::body::{Body, Frame, SizeHint};
use hyper::http;
use tokio_util::sync::CancellationToken;

use self::h2c::H2c;
use self::http1::Http1;
use super::body::BodyError;
use super::relay;
use super::upload::Upload;
use crate::routing::{Routing, Target};
use crate::tcp::Tcp;
use crate::tls::Stream;

pub type Sent = Result<http::response::Parts, Fault>;

/// Why a request has no response.
pub enum Fault {
    /// The app has seen nothing of it, and its body is whole.
    Unsent,
    /// The connection ended before any of an answer came.
    Lost(BodyError),
    /// What came is no valid answer.
    Garbled(BodyError),
}

/// Either carries one request at a time. Streams that shared a connection would share its window, so
/// that slow clients could stop the others, and would queue behind the app's limit on streams.
///
/// As a [`Body`], it is that of its last response.
pub enum Sender {
    Http1(Box<Http1>),
    H2c(Box<H2c>),
}

impl Sender {
    /// The connection closes when its sender is dropped and its exchange is over, or at `cut`.
    pub async fn connect(
        routing: &Routing,
        target: &Target,
        cut: &CancellationToken,
    ) -> io::Result<Self> {
        let stream = match &target.wish {
            Some(wish) => Box::pin(relay::dial(routing, target.address, wish)).await?,
            None => Stream::Plain(Tcp::connect(target.address).await?),
        };
        Ok(match target.protocol {
            AppProtocol::Http1 => Self::Http1(Box::new(Http1::new(stream, cut))),
            AppProtocol::H2c => Self::H2c(Box::new(H2c::new(stream, cut).await?)),
        })
    }

    /// Whether it can take another request.
    pub fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_ready(),
            Self::H2c(sender) => sender.is_ready(),
        }
    }

    /// It takes `body`, unless the fault is [`Fault::Unsent`].
    pub async fn send(&mut self, head: &http::request::Parts, body: &mut Upload) -> Sent {
        match self {
            Self::Http1(sender) => sender.send(head, std::mem::take(body)).await,
            // Boxed, since every client's connection would otherwise carry room for it.
            Self::H2c(sender) => Box::pin(sender.send(head, body)).await,
        }
    }

    /// Its response has been read to the end.
    pub fn finish(&mut self) {
        match self {
            Self::Http1(sender) => sender.finish(),
            Self::H2c(sender) => sender.body = None,
        }
    }

    /// After a 101: what has been read past its head, and the socket.
    pub fn into_upgraded(self) -> Option<(Bytes, Stream)> {
        match self {
            Self::Http1(sender) => sender.into_upgraded(),
            Self::H2c(_) => None,
        }
    }
}

impl Body for Sender {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self.get_mut() {
            Self::Http1(sender) => sender.poll_frame(cx),
            Self::H2c(sender) => match &mut sender.body {
                Some(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
                None => Poll::Ready(None),
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.body.is_done(),
            Self::H2c(sender) => sender.body.as_ref().is_none_or(Body::is_end_stream),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(sender) => sender.body.length().map(SizeHint::with_exact),
            Self::H2c(sender) => sender.body.as_ref().map(Body::size_hint),
        }
        .unwrap_or_default()
    }
}
