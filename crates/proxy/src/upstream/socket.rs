//! Reads and writes the socket to an app, and aborts it when a drain times out.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_read_buf;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::message::BUFFER_SIZE;
use crate::tls::Stream;

thread_local! {
    /// Every read goes here first, so that it stays in the processor's cache.
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Shared by the request that reads from it and the task that sends that request's body.
pub struct UpstreamSocket {
    stream: RefCell<IgnoreClosed>,
    /// Set when the proxy aborts it, so that this is not mistaken for the end of a body.
    is_aborted: Cell<bool>,
    _drop_guard: DropGuard,
}

impl UpstreamSocket {
    pub fn new(stream: Stream, abort_token: &CancellationToken) -> Rc<Self> {
        let ended = abort_token.child_token();
        let socket = Rc::new(Self {
            stream: RefCell::new(IgnoreClosed(stream)),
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
        self.stream.borrow().0.tcp().abort();
    }

    pub fn is_idle(&self) -> bool {
        !self.is_aborted.get() && self.stream.borrow().0.tcp().is_idle()
    }

    pub fn begin_request(&self) {
        self.stream.borrow().0.tcp().defer_next_write();
    }

    /// Appends to `unread`, and returns false at the end. A socket that waits holds no buffer.
    pub fn poll_more(&self, cx: &mut Context<'_>, unread: &mut Bytes) -> Poll<io::Result<bool>> {
        self.check()?;
        let stream = &mut self.stream.borrow_mut().0;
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
        self.stream.into_inner().0
    }

    fn check(&self) -> io::Result<()> {
        if self.is_aborted.get() { Err(ErrorKind::ConnectionAborted.into()) } else { Ok(()) }
    }
}

/// Lets writes to a closed connection succeed. An app may respond and close before it has read the
/// body, and failing at the write would lose that response. If there is none, the read fails.
pub struct IgnoreClosed(pub Stream);

fn discard_if_closed(error: io::Error, length: usize) -> io::Result<usize> {
    match error.kind() {
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(length),
        _ => Err(error),
    }
}

impl AsyncRead for IgnoreClosed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for IgnoreClosed {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write(cx, bytes);
        written.map(|written| written.or_else(|error| discard_if_closed(error, bytes.len())))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = || slices.iter().map(|slice| slice.len()).sum();
        let written = Pin::new(&mut self.0).poll_write_vectored(cx, slices);
        written.map(|written| written.or_else(|error| discard_if_closed(error, length())))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.0).poll_flush(cx);
        flushed.map(|flushed| flushed.or_else(|error| discard_if_closed(error, 0).map(drop)))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
