//! A client's stream, which tells its pace of every read and write.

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
use crate::tls::Stream;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

pub struct Socket {
    stream: Stream,
    /// Read from the stream, and not yet handed on.
    early: Bytes,
    client: Rc<Client>,
}

pub enum Opening {
    Http1,
    Http2,
}

impl Socket {
    pub fn new(stream: Stream, client: Rc<Client>) -> Self {
        Self { stream, early: Bytes::new(), client }
    }

    /// Waits for enough bytes to tell the protocol. They tell it with or without TLS.
    pub async fn opening(&mut self) -> io::Result<Opening> {
        while self.early.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&self.early) {
            poll_fn(|cx| self.poll_early(cx)).await?;
        }
        Ok(if self.early.starts_with(HTTP2_PREFACE) { Opening::Http2 } else { Opening::Http1 })
    }

    fn poll_early(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut space = [MaybeUninit::uninit(); 4096];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer))?;
        if buffer.filled().is_empty() {
            return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
        }
        self.early = [&self.early, buffer.filled()].concat().into();
        Poll::Ready(Ok(()))
    }

    /// Puts back what was read and not used.
    pub fn unread(&mut self, bytes: &[u8]) {
        self.early = [bytes, &self.early].concat().into();
    }

    /// Reads until the client has closed, or sent nothing for `silence`. Bytes that reach a closed
    /// socket cause a reset, which destroys what is still on its way to the client.
    pub async fn linger(mut self, silence: Duration) {
        let _ = self.stream.shutdown().await;
        let mut stream = self.stream.into_tcp();
        let mut discard = |cx: &mut Context<'_>| {
            let mut space = [MaybeUninit::uninit(); 16 << 10];
            let mut buffer = ReadBuf::uninit(&mut space);
            let read = Pin::new(&mut stream).poll_read(cx, &mut buffer);
            read.map_ok(|()| buffer.filled().len())
        };
        while let Ok(Ok(1..)) = timeout(silence, poll_fn(&mut discard)).await {}
    }

    fn wrote(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let bytes = if let Poll::Ready(Ok(bytes)) = outcome { bytes } else { 0 };
        self.client.pace.wrote(bytes, outcome.is_pending());
        outcome
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if self.early.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        } else {
            let length = self.early.len().min(buffer.remaining());
            buffer.put_slice(&self.early.copy_to_bytes(length));
        }
        let bytes = &buffer.filled()[before..];
        if !bytes.is_empty() && self.client.pace.heard() {
            self.client.head.feed(bytes);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.wrote(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.client.begins_response.take() {
            self.stream.tcp().defer_next_write();
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.wrote(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.client.pace.wrote(0, flushed.is_pending());
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
