//! One connection from a client.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::exchange;
use super::workers::{Arrival, Presence, Worker};
use crate::routing::Entrance;
use crate::tls::Stream;

/// hyper counts the idle time before a request too. Closing an idle connection can lose a request,
/// so this is longer than the 10 minutes for which some load balancers keep theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(620);

/// How long a stream that is cut has for its last bytes.
pub const LAST_WORDS: Duration = Duration::from_secs(1);

const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_LIMIT: Duration = Duration::from_secs(30);

pub struct Client {
    pub worker: Rc<Worker>,
    pub entrance: Entrance,
    /// As `X-Forwarded-For` gives it.
    pub address: HeaderValue,
    pub is_tls: bool,
    _presence: Presence,
}

pub async fn serve(worker: Rc<Worker>, arrival: Arrival) {
    let Arrival { stream, peer, entrance, presence } = arrival;
    let stream = match stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)) {
        Ok(stream) => stream,
        Err(error) => return tracing::warn!("failed to take a connection: {error}"),
    };
    let _ = stream.set_nodelay(true);
    let Ok(address) = HeaderValue::try_from(peer.ip().to_canonical().to_string()) else { return };
    let opening = Stream::open(&worker.routing.tls, &entrance, stream);
    let Some(Some(stream)) = worker.closing().run_until_cancelled(opening).await else { return };
    let is_tls = stream.is_tls();
    let client = Rc::new(Client { worker, entrance, address, is_tls, _presence: presence });

    let service = service_fn(|request| {
        let client = &client;
        async move { Ok::<_, Infallible>(exchange::answer(client, request).await) }
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();

    let closing = client.worker.closing();
    if closing.run_until_cancelled(&mut connection).await.is_none() {
        std::pin::Pin::new(&mut connection).graceful_shutdown();
        let _ = timeout(LAST_WORDS, connection).await;
    } else if let Some(stream) = connection.into_parts().map(|parts| parts.io.into_inner()) {
        let _ = closing.run_until_cancelled(timeout(LINGER_LIMIT, linger(stream))).await;
    }
}

/// Reads until the client has closed. To close with unread bytes sends a reset, which can destroy
/// the answer to a client that is still uploading.
async fn linger(mut stream: Stream) {
    let _ = stream.shutdown().await;
    let stream = stream.into_tcp();
    while let Ok(Ok(())) = timeout(LINGER_SILENCE, stream.readable()).await {
        match stream.try_read(&mut [0; 16 << 10]) {
            Ok(1..) => tokio::task::coop::consume_budget().await,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return,
        }
    }
}
