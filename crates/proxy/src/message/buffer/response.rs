//! Reads a response from the app while its client is not ready for more.
//!
//! A client that keeps up takes each frame straight from the app, with no copy and no delay. Only
//! while it is not asking for one does a task read ahead.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use hyper::body::{Body, SizeHint};
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::{Buffered, Filled, Storage};
use crate::message::{BodyError, NextFrame};

pub struct BufferedResponse<B: Body> {
    shared: Rc<RefCell<Shared<B>>>,
    _task: AbortOnDropHandle<()>,
}

struct Shared<B: Body> {
    body: Buffered<B>,
    /// The client waits for the app's next frame. The app's socket wakes only the task that polled
    /// it last, so the other must leave it alone meanwhile.
    client_awaits_app: bool,
    task_waker: Option<Waker>,
}

impl<B: Body<Data = Bytes> + Unpin + 'static> BufferedResponse<B> {
    pub fn new(body: B, storage: &Arc<Storage>) -> Self {
        let shared =
            Shared { body: Buffered::new(body), client_awaits_app: false, task_waker: None };
        let shared = Rc::new(RefCell::new(shared));
        let task = spawn_local(read_ahead(shared.clone(), storage.clone()));
        Self { shared, _task: AbortOnDropHandle::new(task) }
    }
}

async fn read_ahead<B: Body<Data = Bytes> + Unpin>(
    shared: Rc<RefCell<Shared<B>>>,
    storage: Arc<Storage>,
) {
    poll_fn(|cx| {
        let mut shared = shared.borrow_mut();
        if !shared.client_awaits_app
            && shared.body.poll_fill(cx, &storage) == Poll::Ready(Filled::SourceEnded)
        {
            return Poll::Ready(());
        }
        shared.task_waker = Some(cx.waker().clone());
        Poll::Pending
    })
    .await;
}

impl<B: Body<Data = Bytes, Error = BodyError> + Unpin> Body for BufferedResponse<B> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let mut shared = self.shared.borrow_mut();
        let polled = Pin::new(&mut shared.body).poll_frame(cx);
        shared.client_awaits_app = polled.is_pending() && shared.body.queued() == 0;
        // The client may not ask again for long, and the frame that it took has made room.
        if polled.is_ready()
            && let Some(waker) = shared.task_waker.take()
        {
            waker.wake();
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.shared.borrow().body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.shared.borrow().body.size_hint()
    }
}
