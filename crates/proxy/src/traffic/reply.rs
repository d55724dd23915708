//! The body of any response, as the client gets it. The request is over when it is dropped.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use super::body::{BodyError, Download};
use super::http2;
use super::visit::Visit;

pub struct Reply {
    body: Download,
    visit: Visit,
    /// Runs while the app owes the next part.
    silence: Option<Pin<Box<Sleep>>>,
    failure: Option<BodyError>,
}

impl Reply {
    pub fn new(body: Download, visit: Visit) -> Self {
        Self { body, visit, silence: None, failure: None }
    }

    /// A body of unknown length is a stream, which may pause for as long as it likes.
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<BodyError> {
        if self.body.is_stream() {
            return Poll::Pending;
        }
        let patience = self.visit.app_timeout;
        ready!(self.silence.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(cx));
        Poll::Ready("the app fell silent".into())
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(error) = self.failure.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        http2::note_body_poll(polled.is_ready());
        let Poll::Ready(frame) = polled else {
            return self.poll_silence(cx).map(|error| Some(Err(error)));
        };
        self.silence = None;
        match frame.transpose() {
            Ok(frame) => {
                let data = frame.as_ref().and_then(Frame::data_ref);
                self.visit.count_sent(data.map_or(0, Bytes::len));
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
