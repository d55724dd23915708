//! Wraps a client's stream, to detect its protocol and to record activity for the timeouts.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;

use super::client::Client;
use crate::tls::{self, Stream};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

pub struct ClientSocket {
    stream: Stream,
    /// Read from the stream, and not yet handed on.
    unread: Bytes,
    client: Rc<Client>,
}

pub enum Protocol {
    Http1,
    Http2,
}

impl ClientSocket {
    pub fn new(stream: Stream, client: Rc<Client>) -> Self {
        Self { stream, unread: Bytes::new(), client }
    }

    /// Waits for enough bytes to tell HTTP/1 from HTTP/2. This works with or without TLS.
    pub async fn detect_protocol(&mut self) -> io::Result<Protocol> {
        while self.unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&self.unread) {
            poll_fn(|cx| self.poll_peek(cx)).await?;
        }
        Ok(if self.unread.starts_with(HTTP2_PREFACE) { Protocol::Http2 } else { Protocol::Http1 })
    }

    fn poll_peek(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut space = [MaybeUninit::uninit(); 4096];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
        if buffer.filled().is_empty() {
            return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
        }
        self.unread = [&self.unread, buffer.filled()].concat().into();
        Poll::Ready(Ok(()))
    }

    /// Puts back what was read and not used.
    pub fn unread(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    /// Reads until the client has closed, or sent nothing for `silence`. Bytes that reach a closed
    /// socket cause a reset, which destroys what is still on its way to the client.
    pub async fn linger(mut self, silence: Duration) {
        let _ = self.stream.shutdown().await;
        let mut stream = tls::into_tcp(self.stream);
        let mut discard = |cx: &mut Context<'_>| {
            let mut space = [MaybeUninit::uninit(); 16 << 10];
            let mut buffer = ReadBuf::uninit(&mut space);
            let read = Pin::new(&mut stream).poll_read(cx, &mut buffer);
            read.map_ok(|()| buffer.filled().len())
        };
        while let Ok(Ok(1..)) = timeout(silence, poll_fn(&mut discard)).await {}
    }

    fn on_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let bytes = if let Poll::Ready(Ok(bytes)) = outcome { bytes } else { 0 };
        self.client.state.on_write(bytes, outcome.is_pending());
        outcome
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        } else {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.copy_to_bytes(length));
        }
        let bytes = &buffer.filled()[before..];
        if !bytes.is_empty() && self.client.state.on_read() {
            self.client.head_scan.feed(bytes);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.on_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.client.begins_response.take() {
            tls::tcp(&self.stream).defer_next_write();
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.on_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.client.state.on_write(0, flushed.is_pending());
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
