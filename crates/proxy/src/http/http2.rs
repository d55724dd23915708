//! Serves an HTTP/2 connection.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;
use tokio::time::{Sleep, sleep, timeout};

use super::client::Client;
use super::client_socket::ClientSocket;
use super::handler;
use super::tracked_body::GAVE_FRAME;
use crate::message::{BUFFER_SIZE, STREAM_WINDOW};
use crate::worker::{CLOSE_GRACE, Command, Mode};

const MAX_STREAMS: u32 = 128;
/// What the uploads of one connection may buffer. It is several streams' worth, so that one app
/// that reads nothing does not block the others.
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// A client that took this much within a timeout is reading. Pings and acknowledgements are less.
const MIN_PROGRESS_BYTES: u64 = 16 << 10;

pub async fn serve(client: &Rc<Client>, mut socket: ClientSocket) {
    let state = &client.state;
    state.set_mode(Mode::Http2);
    let service = service_fn(|request| {
        let client = client.clone();
        async move { Ok::<_, Infallible>(handler::handle(&client, request).await) }
    });
    let mut connection = Builder::new(StreamExecutor(client.clone()))
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(client.limits.header_size)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(BUFFER_SIZE)
        .serve_connection(TokioIo::new(&mut socket), service);

    while let Err(command) = state.until_command(&mut connection).await {
        match command {
            Command::ReleaseBuffers | Command::CloseIfIdle => {}
            // The first GOAWAY refuses nothing. The second follows a ping's round trip, by when
            // every request that was on its way has come.
            Command::GoAway => {
                state.set_mode(Mode::GoingAway);
                Pin::new(&mut connection).graceful_shutdown();
            }
            Command::Finish => {
                Pin::new(&mut connection).graceful_shutdown();
                return drop(timeout(CLOSE_GRACE, connection).await);
            }
            Command::Close => return,
        }
    }
    // A client grants more window for as long as it reads, with pauses of any length.
    drop(connection);
    let client_timeout = client.limits.client_timeout;
    state.until_closed(timeout(client_timeout, socket.linger(client_timeout))).await;
}

/// Runs each stream as a task, and resets one whose client has stopped reading. A stream is not
/// reset while the connection makes progress on others.
#[derive(Clone)]
struct StreamExecutor(Rc<Client>);

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let (mut stream, client_timeout) = (Box::pin(stream), self.0.limits.client_timeout);
        let state = self.0.state.clone();
        let mut stall: Option<(Pin<Box<Sleep>>, u64)> = None;
        spawn_local(poll_fn(move |cx| {
            GAVE_FRAME.set(None);
            if stream.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            let begin = || (Box::pin(sleep(client_timeout)), state.sent());
            if let Some(gave_frame) = GAVE_FRAME.get() {
                stall = gave_frame.then(begin);
            }
            while let Some((deadline, sent)) = &mut stall
                && deadline.as_mut().poll(cx).is_ready()
            {
                if state.sent() - *sent < MIN_PROGRESS_BYTES {
                    return Poll::Ready(());
                }
                stall = Some(begin());
            }
            Poll::Pending
        }));
    }
}
