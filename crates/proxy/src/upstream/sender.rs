//! Sends requests on one connection to an app, in the app's protocol.
//!
//! HTTP/1.1 is spoken here, on httparse, and not by hyper's client. That runs as a task of its own,
//! and passing each request, head and frame between two tasks costs more than all else that the
//! proxy does outside the kernel.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use cutover_protocol::peers::TunnelRequest;
use cutover_spec::AppProtocol;
use hyper::body::{Body, SizeHint};
use hyper::http;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::SendResult;
use super::h2c::H2c;
use super::http1::Http1;
use crate::message::{BodyError, NextFrame, RequestBody};
use crate::net::Tcp;
use crate::routing::{Routing, Target};
use crate::tls::{self, Stream};

/// A connection carries one request at a time, even with HTTP/2. Streams that shared one would
/// share its window, so that slow clients could block the others, and would queue behind the app's
/// limit on streams.
///
/// As a [`Body`], it yields the body of its last response.
pub enum Sender {
    Http1(Box<Http1>),
    H2c(Box<H2c>),
}

impl Sender {
    /// The connection closes when the sender is dropped and its request is over, or on abort.
    pub async fn connect(
        routing: &Routing,
        target: &Target,
        abort_token: &CancellationToken,
    ) -> io::Result<Self> {
        let stream = match &target.tunnel {
            Some(tunnel) => Box::pin(dial_peer(routing, target.address, tunnel)).await?,
            None => tls::Plain(Tcp::connect(target.address).await?),
        };
        Self::over(stream, target.protocol, abort_token).await
    }

    /// As [`Self::connect`], to a replica of this host that need not be in any route.
    pub async fn to_app(
        address: SocketAddr,
        protocol: AppProtocol,
        abort_token: &CancellationToken,
    ) -> io::Result<Self> {
        Self::over(tls::Plain(Tcp::connect(address).await?), protocol, abort_token).await
    }

    async fn over(
        stream: Stream,
        protocol: AppProtocol,
        abort_token: &CancellationToken,
    ) -> io::Result<Self> {
        // An app may respond and close before it has read the body, and failing at the write would
        // lose that response. If there is none, the read fails.
        tls::tcp(&stream).set_discard_if_closed(true);
        Ok(match protocol {
            AppProtocol::Http1 => Self::Http1(Box::new(Http1::new(stream, abort_token))),
            AppProtocol::H2c => Self::H2c(Box::new(H2c::new(stream, abort_token).await?)),
        })
    }

    /// Whether it can take another request.
    pub fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_ready(),
            Self::H2c(sender) => sender.is_ready(),
        }
    }

    /// Consumes `body`, unless the error is [`SendError::Unsent`].
    pub async fn send(
        &mut self,
        head: &http::request::Parts,
        body: &mut RequestBody,
    ) -> SendResult {
        match self {
            Self::Http1(sender) => sender.send(head, std::mem::take(body)).await,

            Self::H2c(sender) => Box::pin(sender.send(head, body)).await,
        }
    }

    /// Call it when the response has been read to the end.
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

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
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

/// Opens a tunnel through another host's proxy, over mutual TLS.
pub async fn dial_peer(
    routing: &Routing,
    address: SocketAddr,
    tunnel: &TunnelRequest,
) -> io::Result<Stream> {
    let peer_port = routing.peer_port.load_full().ok_or(io::ErrorKind::NotConnected)?;
    let stream = TcpStream::connect(address).await?;
    cutover_net::set_keepalive(&stream)?;
    Ok(tls::Tls(Box::new(
        cutover_net::open_tunnel(&peer_port.tls, Tcp::new(stream), tunnel).await?,
    )))
}
