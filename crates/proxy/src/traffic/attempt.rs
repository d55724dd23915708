//! Sends a request once, and counts how long the app takes and how it answers.

use std::pin::pin;
use std::time::{Duration, Instant};

use hyper::http::request;
use tokio::time::timeout_at;

use super::pool::{Flight, Lease};
use super::refusal::Refusal;
use super::upload::{Progress, Upload};
use super::upstream::Sent;

/// A client that leaves sooner says nothing of the app.
const GIVEN_UP_AFTER: Duration = Duration::from_secs(1);

/// How long each side may keep the other waiting.
#[derive(Clone, Copy)]
pub struct Patience {
    pub for_client: Duration,
    pub for_app: Duration,
}

/// Fails where patience runs out. The caller counts every error, since only it knows whose fault
/// that is.
pub async fn send(
    lease: &mut Lease,
    head: &request::Parts,
    body: &mut Upload,
    patience: Patience,
) -> Result<Sent, Refusal> {
    let upload = body.progress();
    let mut sent = pin!(lease.connection.sender.send(head, body));
    // The app's time begins where the client's ends.
    let early = match upload {
        // Boxed, since every client's connection would otherwise carry room for it.
        Some(upload) => Box::pin(during_upload(&mut sent, upload, patience)).await?,
        None => None,
    };
    let mut wait = Wait::begin(&lease.flight);
    let outcome = match early {
        Some(outcome) => Ok(outcome),
        None => timeout_at((wait.since + patience.for_app).into(), sent).await,
    };
    wait.is_over = true;
    if let Ok(Ok(response)) = &outcome {
        let (now, counters) = (Instant::now(), &lease.flight.target().counters);
        counters.count_answer(now - wait.since, response.status);
        lease.connection.answered = Some(now);
    }
    outcome.map_err(|_| Refusal::Silent)
}

/// The outcome, if it comes before the client has sent all of its body.
async fn during_upload(
    sent: impl Future<Output = Sent>,
    upload: Progress,
    patience: Patience,
) -> Result<Option<Sent>, Refusal> {
    tokio::select! {
        biased;
        outcome = sent => Ok(Some(outcome)),
        () = upload.completed() => Ok(None),
        refusal = upload.stalled(patience.for_client, patience.for_app) => Err(refusal),
    }
}

/// Counts a request as waiting. It is dropped before it is over where the client has gone.
struct Wait<'a> {
    flight: &'a Flight,
    since: Instant,
    is_over: bool,
}

impl<'a> Wait<'a> {
    fn begin(flight: &'a Flight) -> Self {
        let since = Instant::now();
        flight.target().counters.waiting.begin(since);
        Self { flight, since, is_over: false }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let counters = &self.flight.target().counters;
        counters.waiting.end(self.since);
        if !self.is_over && !self.flight.is_cut() && self.since.elapsed() >= GIVEN_UP_AFTER {
            counters.count_failure();
        }
    }
}
