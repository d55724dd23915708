//! Streams or buffers a request's body, limits its size, and tracks the upload's progress.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_LENGTH, HeaderMap, TRAILER, TRANSFER_ENCODING};

use super::buffer::{Buffered, Filled, Storage};
use super::{BodyError, NextFrame, ProxyError, forwarded, is_last};

/// The default is empty.
#[derive(Default)]
pub struct RequestBody(Option<Box<Upload>>);

struct Upload {
    body: Buffered<FromClient>,
    progress: UploadProgress,
}

struct FromClient {
    body: Incoming,
    progress: UploadProgress,
    /// How many more bytes may come.
    bytes_left: u64,
}

#[derive(Clone)]
pub struct UploadProgress(Rc<ProgressState>);

struct ProgressState {
    stage: Cell<Stage>,
    since: Cell<Instant>,
    waiter: Cell<Option<Waker>>,
    is_received: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitsApp,
    AwaitsClient,
    Complete,
    Failed(ProxyError),
}

impl UploadProgress {
    /// Whether the client has sent all of it.
    pub fn is_received(&self) -> bool {
        self.0.is_received.get()
    }

    /// Whether all of it has been passed on to the app.
    fn is_complete(&self) -> bool {
        self.0.stage.get() == Stage::Complete
    }

    /// Why the client's body ended early.
    pub fn failure(&self) -> Option<ProxyError> {
        if let Stage::Failed(error) = self.0.stage.get() { Some(error) } else { None }
    }

    /// Completes when all of it has been passed on to the app. Only one task may wait.
    pub async fn completed(&self) {
        poll_fn(|cx| {
            if self.is_complete() {
                return Poll::Ready(());
            }
            self.0.waiter.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    /// Completes when one side has kept the other waiting for too long, with that side's error.
    pub async fn stalled(&self, for_client: Duration, for_app: Duration) -> ProxyError {
        self.0.since.set(Instant::now());
        loop {
            let (limit, error) = match self.0.stage.get() {
                Stage::AwaitsClient => (for_client, ProxyError::BodyTimeout),
                _ => (for_app, ProxyError::AppTimeout),
            };
            let left = limit.saturating_sub(self.0.since.get().elapsed());
            if left.is_zero() {
                return error;
            }
            tokio::time::sleep(left.min(for_client).min(for_app)).await;
        }
    }

    fn set_stage(&self, stage: Stage) {
        let before = self.0.stage.replace(stage);
        if (before, stage) != (Stage::AwaitsClient, Stage::AwaitsClient) {
            self.0.since.set(Instant::now());
        }
        if stage == Stage::Complete
            && let Some(waiter) = self.0.waiter.take()
        {
            waiter.wake();
        }
    }
}

impl RequestBody {
    pub fn new(body: Incoming) -> Self {
        if body.is_end_stream() {
            return Self(None);
        }
        let progress = UploadProgress(Rc::new(ProgressState {
            stage: Cell::new(Stage::AwaitsApp),
            since: Cell::new(Instant::now()),
            waiter: Cell::new(None),
            is_received: Cell::new(false),
        }));
        let body =
            Buffered::new(FromClient { body, progress: progress.clone(), bytes_left: u64::MAX });
        Self(Some(Box::new(Upload { body, progress })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn progress(&self) -> Option<UploadProgress> {
        self.0.as_ref().map(|upload| upload.progress.clone())
    }

    /// A body of unknown length fails once it passes the limit.
    pub fn limit(&mut self, bytes: u64) -> Result<(), ProxyError> {
        if let Some(source) = self.0.as_mut().and_then(|upload| upload.body.source_mut()) {
            source.bytes_left = bytes;
        }
        if self.size_hint().lower() > bytes { Err(ProxyError::TooLarge) } else { Ok(()) }
    }

    /// Buffers the whole body, or as much as fits. A whole one is sent with a `Content-Length`,
    /// which WSGI apps need, unless it has trailers, which need chunks.
    pub async fn buffer(
        &mut self,
        headers: &mut HeaderMap,
        storage: &Arc<Storage>,
        client_timeout: Duration,
    ) -> Result<(), ProxyError> {
        let Some(Upload { body, progress }) = self.0.as_deref_mut() else { return Ok(()) };
        let filled = tokio::select! {
            biased;
            filled = poll_fn(|cx| body.poll_fill(cx, storage)) => filled,
            error = progress.stalled(client_timeout, Duration::MAX) => return Err(error),
        };
        if let Some(error) = progress.failure() {
            return Err(error);
        }
        let has_trailers = headers.contains_key(TRAILER) && body.trailers().is_some();
        if filled == Filled::SourceEnded && !has_trailers {
            body.fix_length();
            if headers.remove(TRANSFER_ENCODING).is_some() {
                headers.remove(TRAILER);
                headers.insert(CONTENT_LENGTH, body.queued().into());
            }
            // An empty body is never polled.
            if body.is_end_stream() {
                progress.set_stage(Stage::Complete);
            }
        }
        Ok(())
    }
}

impl FromClient {
    fn check(&mut self, frame: hyper::Result<Frame<Bytes>>) -> Result<Frame<Bytes>, ProxyError> {
        let mut frame = frame.map_err(|_| ProxyError::BadBody)?;
        let length = frame.data_ref().map_or(0, |data| data.len() as u64);
        self.bytes_left = self.bytes_left.checked_sub(length).ok_or(ProxyError::TooLarge)?;
        if let Some(trailers) = frame.trailers_mut() {
            forwarded::remove_headers(trailers);
        }
        Ok(frame)
    }
}

impl Body for FromClient {
    type Data = Bytes;
    type Error = ProxyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame<ProxyError>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            self.progress.set_stage(Stage::AwaitsClient);
            return Poll::Pending;
        };
        let ends = is_last(&frame, &self.body);
        let frame = frame.map(|frame| self.check(frame));
        if let Some(Err(error)) = frame {
            self.progress.set_stage(Stage::Failed(error));
        } else {
            self.progress.set_stage(Stage::AwaitsApp);
            self.progress.0.is_received.set(ends);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let Some(upload) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut upload.body).poll_frame(cx));
        upload.progress.set_stage(match frame {
            Some(Err(error)) => Stage::Failed(error),
            _ if is_last(&frame, &upload.body) => Stage::Complete,
            _ => Stage::AwaitsApp,
        });
        Poll::Ready(frame.map(|frame| frame.map_err(|_| "the request's body ended early".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|upload| upload.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |upload| upload.body.size_hint())
    }
}
