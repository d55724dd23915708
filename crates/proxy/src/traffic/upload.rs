//! A request's body on its way from the client to the app, and how far it has come.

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

use super::body::{BodyError, is_last};
use super::buffer::{Buffered, Filled, Storage};
use super::origin;
use super::refusal::Refusal;

/// The default is empty.
#[derive(Default)]
pub struct Upload(Option<Box<Flow>>);

struct Flow {
    body: Buffered<FromClient>,
    progress: Progress,
}

struct FromClient {
    body: Incoming,
    progress: Progress,
    /// How many more bytes may come.
    room: u64,
}

#[derive(Clone)]
pub struct Progress(Rc<Course>);

struct Course {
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
    Failed(Refusal),
}

impl Progress {
    /// Whether the client has sent all of it.
    pub fn is_received(&self) -> bool {
        self.0.is_received.get()
    }

    /// Whether all of it has been passed on to the app.
    fn is_complete(&self) -> bool {
        self.0.stage.get() == Stage::Complete
    }

    /// Why the client's body broke off.
    pub fn failure(&self) -> Option<Refusal> {
        if let Stage::Failed(refusal) = self.0.stage.get() { Some(refusal) } else { None }
    }

    /// Only one task may wait.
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

    /// Completes when one side has kept the other waiting for too long, and says which.
    pub async fn stalled(&self, for_client: Duration, for_app: Duration) -> Refusal {
        self.0.since.set(Instant::now());
        loop {
            let (patience, refusal) = match self.0.stage.get() {
                Stage::AwaitsClient => (for_client, Refusal::SlowBody),
                _ => (for_app, Refusal::Silent),
            };
            let left = patience.saturating_sub(self.0.since.get().elapsed());
            if left.is_zero() {
                return refusal;
            }
            tokio::time::sleep(left.min(for_client).min(for_app)).await;
        }
    }

    fn reach(&self, stage: Stage) {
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

impl Upload {
    pub fn new(body: Incoming) -> Self {
        if body.is_end_stream() {
            return Self(None);
        }
        let progress = Progress(Rc::new(Course {
            stage: Cell::new(Stage::AwaitsApp),
            since: Cell::new(Instant::now()),
            waiter: Cell::new(None),
            is_received: Cell::new(false),
        }));
        let body = Buffered::new(FromClient { body, progress: progress.clone(), room: u64::MAX });
        Self(Some(Box::new(Flow { body, progress })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn progress(&self) -> Option<Progress> {
        self.0.as_ref().map(|flow| flow.progress.clone())
    }

    /// A body of unknown length fails once it passes the limit.
    pub fn limit(&mut self, bytes: u64) -> Result<(), Refusal> {
        if let Some(source) = self.0.as_mut().and_then(|flow| flow.body.source_mut()) {
            source.room = bytes;
        }
        if self.size_hint().lower() > bytes { Err(Refusal::TooLarge) } else { Ok(()) }
    }

    /// Reads the body whole, or as far as there is room. One that is whole goes on with its length,
    /// since WSGI apps read no other, unless it has trailers that only chunks can carry.
    pub async fn buffer(
        &mut self,
        headers: &mut HeaderMap,
        storage: &Arc<Storage>,
        client_timeout: Duration,
    ) -> Result<(), Refusal> {
        let Some(Flow { body, progress }) = self.0.as_deref_mut() else { return Ok(()) };
        let filled = tokio::select! {
            biased;
            filled = poll_fn(|cx| body.poll_fill(cx, storage)) => filled,
            refusal = progress.stalled(client_timeout, Duration::MAX) => return Err(refusal),
        };
        if let Some(refusal) = progress.failure() {
            return Err(refusal);
        }
        let has_trailers = headers.contains_key(TRAILER) && body.trailers().is_some();
        if filled == Filled::SourceEnded && !has_trailers {
            body.fix_length();
            if headers.remove(TRANSFER_ENCODING).is_some() {
                headers.remove(TRAILER);
                headers.insert(CONTENT_LENGTH, body.queued().into());
            }
            // Nobody will ask an empty body for a frame.
            if body.is_end_stream() {
                progress.reach(Stage::Complete);
            }
        }
        Ok(())
    }
}

impl FromClient {
    fn check(&mut self, frame: hyper::Result<Frame<Bytes>>) -> Result<Frame<Bytes>, Refusal> {
        let mut frame = frame.map_err(|_| Refusal::BadBody)?;
        let length = frame.data_ref().map_or(0, |data| data.len() as u64);
        self.room = self.room.checked_sub(length).ok_or(Refusal::TooLarge)?;
        if let Some(trailers) = frame.trailers_mut() {
            origin::remove_claims(trailers);
        }
        Ok(frame)
    }
}

impl Body for FromClient {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            self.progress.reach(Stage::AwaitsClient);
            return Poll::Pending;
        };
        let ends = is_last(&frame, &self.body);
        let frame = frame.map(|frame| self.check(frame));
        if let Some(Err(refusal)) = frame {
            self.progress.reach(Stage::Failed(refusal));
        } else {
            self.progress.reach(Stage::AwaitsApp);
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

impl Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Some(flow) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut flow.body).poll_frame(cx));
        flow.progress.reach(match frame {
            Some(Err(refusal)) => Stage::Failed(refusal),
            _ if is_last(&frame, &flow.body) => Stage::Complete,
            _ => Stage::AwaitsApp,
        });
        Poll::Ready(frame.map(|frame| frame.map_err(|_| "the request's body broke off".into())))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|flow| flow.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |flow| flow.body.size_hint())
    }
}
