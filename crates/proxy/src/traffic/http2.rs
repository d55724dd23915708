//! A client that speaks HTTP/2.

use std::cell::Cell;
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

use super::body::{BUFFER, STREAM_WINDOW};
use super::client::{Client, LAST_WORDS};
use super::exchange;
use super::pace::{Mode, Order};
use super::socket::Socket;

const MAX_STREAMS: u32 = 128;
/// What the uploads of one connection may hold. Several streams' worth, so that one app that reads
/// nothing does not stop the others.
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;
/// More than pings and acknowledgements come to in a time-out.
const SIGN_OF_READING: u64 = 16 << 10;

thread_local! {
    /// Whether the body that was polled last had a frame to give.
    static GAVE_FRAME: Cell<Option<bool>> = const { Cell::new(None) };
}

/// A body that has given a frame is not asked for the next while the client grants no window. This
/// is the only sign of that.
pub fn note_body_poll(gave_frame: bool) {
    GAVE_FRAME.set(Some(gave_frame));
}

pub async fn serve(client: &Rc<Client>, mut socket: Socket) {
    let pace = &client.pace;
    pace.set_mode(Mode::Http2);
    let service = service_fn(|request| {
        let client = client.clone();
        async move { Ok::<_, Infallible>(exchange::answer(&client, request).await) }
    });
    let mut connection = Builder::new(Streams(client.clone()))
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(client.limits.header_size)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(BUFFER)
        .serve_connection(TokioIo::new(&mut socket), service);

    while let Err(order) = pace.until_order(&mut connection).await {
        match order {
            Order::Rest | Order::Vacate => {}
            // The first GOAWAY refuses nothing. The second follows a ping's round trip, by when
            // every request that was on its way has come.
            Order::Leave => {
                pace.set_mode(Mode::Leaving);
                Pin::new(&mut connection).graceful_shutdown();
            }
            Order::Finish => {
                Pin::new(&mut connection).graceful_shutdown();
                return drop(timeout(LAST_WORDS, connection).await);
            }
            Order::Close => return,
        }
    }
    // A client grants more window for as long as it reads, with pauses of any length.
    drop(connection);
    let patience = client.limits.client_timeout;
    pace.until_dismissed(timeout(patience, socket.linger(patience))).await;
}

/// Runs each stream as a task, and resets one whose client has stopped reading. While the connection
/// carries others, a stream may only be waiting for its turn.
#[derive(Clone)]
struct Streams(Rc<Client>);

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (mut stream, patience) = (Box::pin(stream), self.0.limits.client_timeout);
        let pace = self.0.pace.clone();
        let mut stall: Option<(Pin<Box<Sleep>>, u64)> = None;
        spawn_local(poll_fn(move |cx| {
            GAVE_FRAME.set(None);
            if stream.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            let begin = || (Box::pin(sleep(patience)), pace.sent());
            if let Some(gave_frame) = GAVE_FRAME.get() {
                stall = gave_frame.then(begin);
            }
            while let Some((deadline, sent)) = &mut stall
                && deadline.as_mut().poll(cx).is_ready()
            {
                if pace.sent() - *sent < SIGN_OF_READING {
                    return Poll::Ready(());
                }
                stall = Some(begin());
            }
            Poll::Pending
        }));
    }
}
