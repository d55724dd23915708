//! Counts the bytes of a response, and times out an app that stalls in the middle of one.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use super::request_context::RequestContext;
use super::response_body::ResponseBody;
use crate::message::{BodyError, NextFrame};

thread_local! {
    /// Whether the body that was polled last had a frame to give. A body that has given one is not
    /// polled again while an HTTP/2 client grants no window, and hyper shows that in no other way.
    pub static GAVE_FRAME: Cell<Option<bool>> = const { Cell::new(None) };
}

pub struct TrackedBody {
    body: ResponseBody,
    context: RequestContext,
    /// Runs while waiting for the app's next frame.
    stall_timer: Option<Pin<Box<Sleep>>>,
    failure: Option<BodyError>,
}

impl TrackedBody {
    pub fn new(body: ResponseBody, context: RequestContext) -> Self {
        Self { body, context, stall_timer: None, failure: None }
    }

    /// A body of unknown length is a stream, which may pause for as long as it likes.
    fn poll_stall(&mut self, cx: &mut Context<'_>) -> Poll<BodyError> {
        if self.body.is_stream() {
            return Poll::Pending;
        }
        let app_timeout = self.context.app_timeout;
        ready!(
            self.stall_timer.get_or_insert_with(|| Box::pin(sleep(app_timeout))).as_mut().poll(cx)
        );
        Poll::Ready("the app stopped sending its response".into())
    }
}

impl Body for TrackedBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some(error) = self.failure.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        GAVE_FRAME.set(Some(polled.is_ready()));
        let Poll::Ready(frame) = polled else {
            return self.poll_stall(cx).map(|error| Some(Err(error)));
        };
        self.stall_timer = None;
        match frame.transpose() {
            Ok(frame) => {
                let data = frame.as_ref().and_then(Frame::data_ref);
                self.context.count_sent(data.map_or(0, Bytes::len));
                Poll::Ready(frame.map(Ok))
            }
            // At an error hyper drops what it has not yet written. A client that got nothing at all
            // would take its connection for stale, and send its request again.
            Err(error) => {
                self.failure = Some(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
