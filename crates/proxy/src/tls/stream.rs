//! Accepts and wraps a connection that may or may not use TLS.

use std::time::Duration;

use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsStream};
use tokio_util::either::Either;
pub use tokio_util::either::Either::{Left as Plain, Right as Tls};

use crate::net::Tcp;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// [`Plain`] or [`Tls`]. With TLS, written bytes may stay in a buffer until they are flushed.
pub type Stream = Either<Tcp, Box<TlsStream<Tcp>>>;

/// Performs the TLS handshake if there is an acceptor. Returns `None` if that fails, which anyone
/// can cause, so it is not logged.
pub async fn accept(acceptor: Option<TlsAcceptor>, tcp: Tcp) -> Option<Stream> {
    let Some(acceptor) = acceptor else { return Some(Plain(tcp)) };
    // Boxed, since every plain connection would otherwise reserve room for it.
    let handshake = Box::pin(async move {
        let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(tcp)).await.ok()?.ok()?;
        Some(Tls(Box::new(stream.into())))
    });
    handshake.await
}

pub fn tcp(stream: &Stream) -> &Tcp {
    match stream {
        Plain(tcp) => tcp,
        Tls(stream) => stream.get_ref().0,
    }
}

pub fn into_tcp(stream: Stream) -> Tcp {
    match stream {
        Plain(tcp) => tcp,
        Tls(stream) => match *stream {
            TlsStream::Client(stream) => stream.into_inner().0,
            TlsStream::Server(stream) => stream.into_inner().0,
        },
    }
}
