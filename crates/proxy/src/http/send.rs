//! Sends a request to the app, retries it where that is safe, and records the result.
//!
//! An app may close an idle connection just as a request arrives, which looks the same as a crash
//! that the request caused. So only an idempotent request without a body is sent again, once, and
//! to the same replica. Other requests avoid connections that the app might be closing.

use std::pin::pin;
use std::time::{Duration, Instant};

use hyper::Uri;
use hyper::http::{request, response};
use tokio::time::timeout_at;

use super::select_upstream::UpstreamSelector;
use crate::message::{ProxyError, RequestBody, UploadProgress};
use crate::upstream::{Checkout, InFlight, MAX_IDLE, SAFE_IDLE, SendError, SendResult};

/// A client that disconnects sooner than this does not count as a failure of the app.
const MIN_WAIT_FOR_FAILURE: Duration = Duration::from_secs(1);

/// How long each side may keep the other waiting.
#[derive(Clone, Copy)]
pub struct SendTimeouts {
    pub for_client: Duration,
    pub for_app: Duration,
}

/// Sends the request, and again where that is safe. Returns the response's head and its connection.
pub async fn with_retries(
    mut selector: UpstreamSelector<'_>,
    head: &request::Parts,
    mut body: RequestBody,
    timeouts: SendTimeouts,
) -> Result<(response::Parts, Checkout), ProxyError> {
    let replayable = head.method.is_idempotent() && body.is_empty();
    let upload = body.progress();
    let mut checkout = selector.checkout(if replayable { MAX_IDLE } else { SAFE_IDLE }).await?;
    let mut was_resent = false;
    let cause = loop {
        let failure = match send_once(&mut checkout, head, &mut body, timeouts).await {
            Ok(Ok(response)) => return Ok((response, checkout)),
            _ if checkout.in_flight.is_aborted() => return Err(ProxyError::Aborted),
            Ok(Err(failure)) => failure,
            Err(error) => {
                if error == ProxyError::AppTimeout {
                    checkout.target().counters.count_failure(&head.uri);
                }
                return Err(error);
            }
        };
        if let Some(error) = upload.as_ref().and_then(UploadProgress::failure) {
            return Err(error);
        }
        let is_reused = checkout.connection.last_response.is_some();
        match failure {
            SendError::Unsent if was_resent => break "it closed the connection".into(),
            SendError::Unsent => {
                // A reused connection may just be stale, which is not the target's fault.
                if !is_reused {
                    selector.mark_failed(checkout.target());
                }
                drop(checkout);
                checkout = selector.checkout(Duration::ZERO).await?;
            }
            // The new connection is not a reused one, so this happens at most once.
            SendError::Lost(cause)
                if replayable && is_reused && checkout.in_flight.can_reconnect() =>
            {
                if Box::pin(selector.reconnect(&mut checkout)).await.is_err() {
                    break cause;
                }
                was_resent = true;
            }
            SendError::Lost(cause) | SendError::Invalid(cause) => break cause,
        }
    };
    let target = checkout.target();
    if target.log_throttle.allow() {
        tracing::warn!("{} sent no valid response: {cause}", target.name);
    }
    target.counters.count_failure(&head.uri);
    Err(ProxyError::BadResponse)
}

/// Fails if a timeout passes. The caller counts every error, since only it knows whose fault it is.
async fn send_once(
    checkout: &mut Checkout,
    head: &request::Parts,
    body: &mut RequestBody,
    timeouts: SendTimeouts,
) -> Result<SendResult, ProxyError> {
    let upload = body.progress();
    let mut sent = pin!(checkout.connection.sender.send(head, body));
    // The app's timeout starts when the upload ends.
    let early = match upload {
        Some(upload) => Box::pin(during_upload(&mut sent, upload, timeouts)).await?,
        None => None,
    };
    let mut wait = WaitGuard::begin(&checkout.in_flight, &head.uri);
    let outcome = match early {
        Some(outcome) => Ok(outcome),
        None => timeout_at((wait.since + timeouts.for_app).into(), sent).await,
    };
    wait.is_over = true;
    if let Ok(Ok(response)) = &outcome {
        let (now, counters) = (Instant::now(), &checkout.in_flight.target().counters);
        counters.count_response(now - wait.since, response.status, &head.uri);
        checkout.connection.last_response = Some(now);
    }
    outcome.map_err(|_| ProxyError::AppTimeout)
}

/// Returns the result if it comes before the client has sent all of its body.
async fn during_upload(
    sent: impl Future<Output = SendResult>,
    upload: UploadProgress,
    timeouts: SendTimeouts,
) -> Result<Option<SendResult>, ProxyError> {
    tokio::select! {
        biased;
        outcome = sent => Ok(Some(outcome)),
        () = upload.completed() => Ok(None),
        error = upload.stalled(timeouts.for_client, timeouts.for_app) => Err(error),
    }
}

/// Counts a request as waiting. If it is dropped before `is_over`, the client has disconnected.
struct WaitGuard<'a> {
    in_flight: &'a InFlight,
    uri: &'a Uri,
    since: Instant,
    is_over: bool,
}

impl<'a> WaitGuard<'a> {
    fn begin(in_flight: &'a InFlight, uri: &'a Uri) -> Self {
        let since = Instant::now();
        in_flight.target().counters.waiting.begin(since);
        Self { in_flight, uri, since, is_over: false }
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        let counters = &self.in_flight.target().counters;
        counters.waiting.end(self.since);
        let client_left = !self.is_over && !self.in_flight.is_aborted();
        if client_left && self.since.elapsed() >= MIN_WAIT_FOR_FAILURE {
            counters.count_failure(self.uri);
        }
    }
}
