//! Passes a request and its outcome to its route's recorder, for `rollout.shadow`.

use std::time::Duration;

use cutover_plan::analysis::shadow::Answer;
use hyper::http::{request, response};

use super::client::Client;
use crate::message::{ProxyError, headers};
use crate::routing::ServiceId;

/// The app's failures are passed too, or a flaky page would seem to fail only in the new revision.
pub fn record(
    client: &Client,
    service: ServiceId,
    head: &request::Parts,
    outcome: Result<&response::Parts, &ProxyError>,
    latency: Duration,
) {
    let answer = match outcome {
        Ok(response) if headers::is_event_stream(&response.headers) => return,
        Ok(response) => Answer::Status { status: response.status.as_u16(), latency },
        Err(ProxyError::BadResponse) => Answer::Broken,
        Err(_) => return,
    };
    let table = client.worker.routing.table();
    if let Some(recorder) = table.get(service).and_then(|service| service.recorder.as_ref()) {
        recorder.record(head, answer);
    }
}
