//! Reads and writes the socket to an app, and aborts it when a drain times out.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use tokio_util::io::poll_read_buf;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::message::BUFFER_SIZE;
use crate::tls::{self, Stream};

thread_local! {
    /// Every read goes here first, so that it stays in the processor's cache.
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Shared by the request that reads from it and the task that sends that request's body.
pub struct UpstreamSocket {
    stream: RefCell<Stream>,
    /// Set when the proxy aborts it, so that this is not mistaken for the end of a body.
    is_aborted: Cell<bool>,
    _drop_guard: DropGuard,
}

impl UpstreamSocket {
    pub fn new(stream: Stream, abort_token: &CancellationToken) -> Rc<Self> {
        let ended = abort_token.child_token();
        let socket = Rc::new(Self {
            stream: RefCell::new(stream),
            is_aborted: Cell::new(false),
            _drop_guard: ended.clone().drop_guard(),
        });
        let weak = Rc::downgrade(&socket);
        tokio::task::spawn_local(async move {
            ended.cancelled().await;
            weak.upgrade().inspect(|socket| socket.abort());
        });
        socket
    }

    /// Wakes its reader and its writer, and both fail.
    pub fn abort(&self) {
        self.is_aborted.set(true);
        tls::tcp(&self.stream.borrow()).abort();
    }

    pub fn is_idle(&self) -> bool {
        !self.is_aborted.get() && tls::tcp(&self.stream.borrow()).is_idle()
    }

    pub fn begin_request(&self) {
        tls::tcp(&self.stream.borrow()).defer_next_write();
    }

    /// Appends to `unread`, and returns false at the end. A socket that waits holds no buffer.
    pub fn poll_more(&self, cx: &mut Context<'_>, unread: &mut Bytes) -> Poll<io::Result<bool>> {
        self.check()?;
        let stream = &mut *self.stream.borrow_mut();
        READ_BUFFER.with_borrow_mut(|buffer| {
            buffer.clear();
            buffer.reserve_exact(BUFFER_SIZE);
            let length = ready!(poll_read_buf(Pin::new(stream), cx, buffer))?;
            // A short read is copied, or it would hold the whole buffer while a client is slow.
            *unread = if unread.is_empty() && length >= BUFFER_SIZE / 4 {
                std::mem::take(buffer).into()
            } else {
                [unread, &buffer[..]].concat().into()
            };
            Poll::Ready(Ok(length > 0))
        })
    }

    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        poll_fn(|cx| {
            while !bytes.is_empty() {
                self.check()?;
                let stream = &mut *self.stream.borrow_mut();
                bytes = &bytes[ready!(Pin::new(stream).poll_write(cx, bytes))?..];
            }
            Pin::new(&mut *self.stream.borrow_mut()).poll_flush(cx)
        })
        .await
    }

    pub fn into_stream(self) -> Stream {
        let stream = self.stream.into_inner();
        tls::tcp(&stream).set_discard_if_closed(false);
        stream
    }

    fn check(&self) -> io::Result<()> {
        if self.is_aborted.get() { Err(ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }
}
