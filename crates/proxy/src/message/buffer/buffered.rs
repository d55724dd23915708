//! Reads a body ahead into a queue.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, SizeHint};

use super::Storage;
use super::queue::Queue;
use crate::message::{NextFrame, is_last};

/// Yields what has been read ahead, and then the rest of its source.
pub struct Buffered<B: Body> {
    /// None once it has ended or failed.
    source: Option<B>,
    queue: Queue,
    /// The trailers or the error that the source ended with. They follow the queue.
    ending: Option<Result<Frame<Bytes>, B::Error>>,
    /// How many bytes are still to be yielded, if the source announced its length.
    remaining: Option<u64>,
    /// It has yielded an error, so it must never look complete.
    has_failed: bool,
}

/// Why reading ahead has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filled {
    SourceEnded,
    NoRoom,
}

impl<B: Body<Data = Bytes> + Unpin> Buffered<B> {
    pub fn new(source: B) -> Self {
        let remaining = source.size_hint().exact();
        Self {
            source: Some(source),
            queue: Queue::default(),
            ending: None,
            remaining,
            has_failed: false,
        }
    }

    /// Reads ahead. After [`Filled::NoRoom`], call it again only once a frame has been taken.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, storage: &Arc<Storage>) -> Poll<Filled> {
        while let Some(source) = &mut self.source {
            if !ready!(self.queue.poll_make_room(cx, storage)) {
                return Poll::Ready(Filled::NoRoom);
            }
            let frame = ready!(Pin::new(&mut *source).poll_frame(cx));
            if is_last(&frame, source) || matches!(frame, Some(Err(_))) {
                self.source = None;
            }
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => self.queue.push(data),
                Some(Ok(Err(trailers))) => self.ending = Some(Ok(trailers)),
                Some(Err(error)) => self.ending = Some(Err(error)),
                None => {}
            }
        }
        Poll::Ready(Filled::SourceEnded)
    }

    /// How many bytes have been read ahead, and not yet yielded.
    pub fn queued(&self) -> u64 {
        self.queue.len()
    }

    pub fn source_mut(&mut self) -> Option<&mut B> {
        self.source.as_mut()
    }

    /// The trailers, if they have been read ahead.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.ending.as_ref()?.as_ref().ok()?.trailers_ref()
    }

    /// Gives a completely buffered body a known length, and drops its trailers.
    pub fn fix_length(&mut self) {
        self.remaining = Some(self.queued());
        self.ending = None;
    }
}

impl<B> Body for Buffered<B>
where
    B: Body<Data = Bytes> + Unpin,
    B::Error: From<io::Error> + Unpin,
{
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame<B::Error>> {
        let this = self.get_mut();
        let frame = if let Some(data) = ready!(this.queue.poll_pop(cx)).transpose() {
            Some(data.map(Frame::data).map_err(Into::into))
        } else if let Some(source) = &mut this.source {
            let frame = ready!(Pin::new(&mut *source).poll_frame(cx));
            if is_last(&frame, source) || matches!(frame, Some(Err(_))) {
                this.source = None;
            }
            frame
        } else {
            this.ending.take()
        };
        this.has_failed |= matches!(frame, Some(Err(_)));
        if let (Some(remaining), Some(Ok(frame))) = (&mut this.remaining, &frame) {
            let length = frame.data_ref().map_or(0, Bytes::len);
            *remaining = remaining.saturating_sub(length as u64);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none() && self.queued() == 0 && self.ending.is_none() && !self.has_failed
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
