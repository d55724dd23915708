//! Compresses a body with gzip as it streams, and flushes whenever the app pauses.

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::body::{Body, Frame};

use super::{BodyError, NextFrame};

/// It runs on a thread that other requests share, and higher levels gain little.
const LEVEL: u32 = 3;

pub struct Gzip<B> {
    pub plain: B,
    encoder: GzEncoder<Vec<u8>>,
    /// The encoder holds input that its output does not show yet.
    is_behind: bool,
    is_finished: bool,
    trailers: Option<Frame<Bytes>>,
}

impl<B: Body<Data = Bytes, Error = BodyError> + Unpin> Gzip<B> {
    pub fn new(plain: B) -> Self {
        let encoder = GzEncoder::new(Vec::new(), Compression::new(LEVEL));
        Self { plain, encoder, is_behind: false, is_finished: false, trailers: None }
    }

    /// Feeds the encoder the next frame, or flushes it if none is ready.
    fn poll_encode(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BodyError>> {
        match Pin::new(&mut self.plain).poll_frame(cx)? {
            Poll::Pending if !self.is_behind => return Poll::Pending,
            Poll::Pending => {
                self.encoder.flush()?;
                self.is_behind = false;
            }
            Poll::Ready(frame) => match frame.map(Frame::into_data) {
                Some(Ok(data)) => {
                    self.encoder.write_all(&data)?;
                    (self.is_behind, self.is_finished) = (true, self.plain.is_end_stream());
                }
                end => (self.trailers, self.is_finished) = (end.and_then(Result::err), true),
            },
        }
        if self.is_finished {
            self.encoder.try_finish()?;
        }
        Poll::Ready(Ok(()))
    }
}

impl<B: Body<Data = Bytes, Error = BodyError> + Unpin> Body for Gzip<B> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        while !self.is_finished {
            std::task::ready!(self.poll_encode(cx))?;
            let output = std::mem::take(self.encoder.get_mut());
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output.into()))));
            }
        }
        Poll::Ready(self.trailers.take().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.is_finished && self.trailers.is_none()
    }
}
