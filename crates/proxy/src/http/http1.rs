//! Serves an HTTP/1 connection.

use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1::{Builder, Parts};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::client::Client;
use super::client_socket::ClientSocket;
use super::handler;
use crate::message::BUFFER_SIZE;
use crate::worker::{CLOSE_GRACE, Command, Mode, WaitingFor};

const LINGER_LIMIT: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);

/// Returns the socket once it has been idle for a while, which frees hyper's buffers.
pub async fn serve(client: &Rc<Client>, socket: ClientSocket) -> Option<ClientSocket> {
    let state = &client.state;
    state.set_mode(Mode::Http1);
    let service =
        service_fn(
            |request| async move { Ok::<_, Infallible>(handler::handle(client, request).await) },
        );
    let header_size = client.limits.header_size as usize;
    let mut connection = Builder::new()
        .header_read_timeout(None)
        .max_header_size(header_size)
        .max_buf_size(BUFFER_SIZE.max(header_size))
        .serve_connection(TokioIo::new(socket), service);

    let outcome = loop {
        match state.until_command(&mut connection).await {
            Ok(outcome) => break outcome,
            Err(Command::ReleaseBuffers)
                if matches!(state.wait(), (WaitingFor::NextRequest, Some(_))) =>
            {
                // hyper would have finished, unless an upload stalled after its response.
                if state.is_closing() {
                    break Ok(());
                }
                state.set_mode(Mode::Idle);
                return Some(take_socket(connection.into_parts()));
            }
            Err(Command::CloseIfIdle) if state.is_idle() => return None,
            Err(Command::ReleaseBuffers | Command::GoAway | Command::CloseIfIdle) => {}
            Err(Command::Finish) => {
                Pin::new(&mut connection).graceful_shutdown();
                let _ = timeout(CLOSE_GRACE, connection).await;
                return None;
            }
            Err(Command::Close) => return None,
        }
    };
    let socket = take_socket(connection.into_parts());
    if let Some(tunnel) = client.tunnel.take()
        && outcome.is_ok()
    {
        spawn_local(tunnel.run(socket));
    } else {
        state.until_closed(timeout(LINGER_LIMIT, socket.linger(LINGER_SILENCE))).await;
    }
    None
}

fn take_socket<S>(parts: Parts<TokioIo<ClientSocket>, S>) -> ClientSocket {
    let mut socket = parts.io.into_inner();
    socket.unread(&parts.read_buf);
    socket
}
