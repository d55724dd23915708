//! Queues answers for a CLI that may have stopped reading.

use std::sync::Arc;

use cutover_protocol::call::{Answer, Body};
use cutover_protocol::hooks::Line;
use cutover_protocol::{Failure, lines};
use serde::Serialize;
use tokio::io::AsyncWrite;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// The most lines that wait to be written. A result never waits for room.
const MAX_WAITING_LINES: usize = 1024;

#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<(Answer, Option<OwnedSemaphorePermit>)>,
    room: Arc<Semaphore>,
}

impl Outbox {
    /// The future does the writing. It ends when the outbox is dropped and empty, or a write fails.
    pub fn new(mut output: impl AsyncWrite + Unpin) -> (Self, impl Future<Output = ()>) {
        let (queue, mut waiting) = mpsc::unbounded_channel();
        let writing = async move {
            while let Some((answer, _place)) = waiting.recv().await {
                if lines::send(&mut output, &answer).await.is_err() {
                    break;
                }
            }
        };
        (Self { queue, room: Arc::new(Semaphore::new(MAX_WAITING_LINES)) }, writing)
    }

    pub fn caller(&self, id: u64) -> Caller {
        Caller { id, outbox: self.clone() }
    }
}

/// Where the lines and the result of one call go.
pub struct Caller {
    id: u64,
    outbox: Outbox,
}

impl Caller {
    fn send(&self, body: Body, place: Option<OwnedSemaphorePermit>) {
        self.outbox.queue.send((Answer { id: self.id, body }, place)).ok();
    }

    pub fn finish(self, result: Result<impl Serialize, Failure>) {
        let result = result.map(|reply| serde_json::to_value(reply).unwrap_or_default());
        self.send(Body::Done(result), None);
    }
}

/// Who receives a task's lines.
#[derive(Clone, Copy)]
pub enum Listener<'a> {
    /// It gets every line, and the task waits for it.
    Awaited(&'a Caller),
    /// It misses the lines that it is too slow for, so that it cannot hold up an undo.
    Optional(&'a Caller),
    Nobody,
}

impl Listener<'_> {
    pub async fn send(self, line: Line) {
        let (caller, place) = match self {
            Self::Awaited(caller) => {
                (caller, caller.outbox.room.clone().acquire_owned().await.ok())
            }
            Self::Optional(caller) => (caller, caller.outbox.room.clone().try_acquire_owned().ok()),
            Self::Nobody => return,
        };
        if place.is_some() {
            caller.send(Body::Item(serde_json::to_value(line).unwrap_or_default()), place);
        }
    }

    pub async fn note(self, text: String) {
        self.send(Line { text, is_diagnostic: true }).await;
    }
}
