//! A request's body on its way through, a frame at a time.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::body::{BodyError, is_last};
use super::origin;
use super::refusal::Refusal;

/// The default is empty.
#[derive(Default)]
pub struct Upload(Option<Box<Flow>>);

struct Flow {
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
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitsApp,
    AwaitsClient,
    Complete,
    Failed(Refusal),
}

impl Progress {
    pub fn is_complete(&self) -> bool {
        self.0.stage.get() == Stage::Complete
    }

    /// Why the client's body broke off.
    pub fn failure(&self) -> Option<Refusal> {
        if let Stage::Failed(refusal) = self.0.stage.get() { Some(refusal) } else { None }
    }

    /// Only one task may wait.
    pub async fn completed(&self) {
        std::future::poll_fn(|cx| {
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
        }));
        Self(Some(Box::new(Flow { body, progress, room: u64::MAX })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn progress(&self) -> Option<Progress> {
        self.0.as_ref().map(|flow| flow.progress.clone())
    }

    /// A body of unknown length fails once it passes the limit.
    pub fn limit(&mut self, bytes: u64) -> Result<(), Refusal> {
        if let Some(flow) = &mut self.0 {
            flow.room = bytes;
        }
        if self.size_hint().lower() > bytes { Err(Refusal::TooLarge) } else { Ok(()) }
    }
}

impl Flow {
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

impl Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Some(flow) = &mut self.0 else { return Poll::Ready(None) };
        let Poll::Ready(frame) = Pin::new(&mut flow.body).poll_frame(cx) else {
            flow.progress.reach(Stage::AwaitsClient);
            return Poll::Pending;
        };
        let ends = is_last(&frame, &flow.body);
        let frame = frame.map(|frame| flow.check(frame));
        flow.progress.reach(match frame {
            Some(Err(refusal)) => Stage::Failed(refusal),
            _ if ends => Stage::Complete,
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
