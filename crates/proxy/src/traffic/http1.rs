//! A client that speaks HTTP/1.

use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1::{Builder, Parts};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::body::BUFFER;
use super::client::{Client, LAST_WORDS};
use super::exchange;
use super::pace::{Mode, Order, Wait};
use super::socket::Socket;

const LINGER_LIMIT: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);

/// Gives the socket back once it has been idle for a while.
pub async fn serve(client: &Rc<Client>, socket: Socket) -> Option<Socket> {
    let pace = &client.pace;
    pace.set_mode(Mode::Http1);
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(exchange::answer(client, request).await)
    });
    let header_size = client.limits.header_size as usize;
    let mut connection = Builder::new()
        .header_read_timeout(None)
        .max_header_size(header_size)
        .max_buf_size(BUFFER.max(header_size))
        .serve_connection(TokioIo::new(socket), service);

    let outcome = loop {
        match pace.until_order(&mut connection).await {
            Ok(outcome) => break outcome,
            Err(Order::Rest) if matches!(pace.wait(), (Wait::NextRequest, Some(_))) => {
                // Only an upload that has stalled after its answer keeps hyper from ending.
                if pace.is_closing() {
                    break Ok(());
                }
                pace.set_mode(Mode::Resting);
                return Some(take_socket(connection.into_parts()));
            }
            Err(Order::Vacate) if pace.is_idle() => return None,
            Err(Order::Rest | Order::Leave | Order::Vacate) => {}
            Err(Order::Finish) => {
                Pin::new(&mut connection).graceful_shutdown();
                let _ = timeout(LAST_WORDS, connection).await;
                return None;
            }
            Err(Order::Close) => return None,
        }
    };
    let socket = take_socket(connection.into_parts());
    match client.tunnel.take().filter(|_| outcome.is_ok()) {
        Some(tunnel) => drop(spawn_local(tunnel.carry(socket))),
        None => {
            _ = pace.until_dismissed(timeout(LINGER_LIMIT, socket.linger(LINGER_SILENCE))).await
        }
    }
    None
}

fn take_socket<S>(parts: Parts<TokioIo<Socket>, S>) -> Socket {
    let mut socket = parts.io.into_inner();
    socket.unread(&parts.read_buf);
    socket
}
