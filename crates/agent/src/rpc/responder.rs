//! Sends the streamed items and the result of one call.

use cutover_protocol::Failure;
use cutover_protocol::agent::{Answer, Body};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;

#[derive(Clone)]
pub struct Responder {
    pub id: u64,
    pub answers: mpsc::Sender<Answer>,
}

impl Responder {
    fn answer(&self, item: impl Serialize) -> Answer {
        Answer { id: self.id, body: Body::Item(serde_json::to_value(item).unwrap_or_default()) }
    }

    /// Drops the item where the reader is slow.
    pub fn try_send(&self, item: impl Serialize) {
        self.answers.try_send(self.answer(item)).ok();
    }

    /// Waits for a slow reader.
    pub async fn send(&self, item: impl Serialize) {
        self.answers.send(self.answer(item)).await.ok();
    }

    pub async fn finish(self, result: Result<Value, Failure>) {
        self.answers.send(Answer { id: self.id, body: Body::Done(result) }).await.ok();
    }
}
