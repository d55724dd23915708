//! Sends one request of the shadow step to a replica, on a connection of its own, and drops the body.

use std::time::{Duration, Instant};

use cutover_plan::analysis::shadow::{Answer, Source};
use cutover_protocol::proxy::Target;
use http_body_util::BodyExt;
use hyper::header::{HOST, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::message::{RequestBody, headers};
use crate::upstream::Sender;

pub const SHADOW_HEADER: HeaderName = HeaderName::from_static("cutover-shadow");
/// A body is read, since an app may fail in the middle of one, and logs an error if its client leaves.
/// But a download or a stream is given up at these limits.
const BODY_TIME: Duration = Duration::from_secs(1);
const BODY_BYTES: usize = 4 << 20;

/// `limit` is for the answer to begin.
pub async fn ask(target: &Target, head: &Parts, source: Source, limit: Duration) -> Answer {
    let mut head = head.clone();
    let label = match source {
        Source::Listed => "listed",
        Source::Replayed => "replay",
        Source::Copied => "copy",
    };
    head.headers.insert(SHADOW_HEADER, HeaderValue::from_static(label));
    if let Ok(address) = HeaderValue::try_from(target.address.to_string()) {
        head.headers.entry(HOST).or_insert(address);
    }
    let closing = CancellationToken::new();
    let _close_on_return = closing.clone().drop_guard();
    let began = Instant::now();
    let exchange = async {
        let mut sender = Sender::to_app(target.address, target.protocol, &closing).await.ok()?;
        let response = sender.send(&head, &mut RequestBody::default()).await.ok()?;
        Some((sender, response))
    };
    let (sender, response) = match timeout(limit, exchange).await {
        Ok(Some(answered)) => answered,
        Ok(None) => return Answer::Broken,
        Err(_) => return Answer::TimedOut,
    };
    let answer = Answer::Status { status: response.status.as_u16(), latency: began.elapsed() };
    if headers::is_event_stream(&response.headers) {
        return answer;
    }
    if timeout(BODY_TIME, breaks_off(sender)).await == Ok(true) { Answer::Broken } else { answer }
}

async fn breaks_off(mut body: Sender) -> bool {
    let mut bytes = 0;
    while bytes < BODY_BYTES {
        match body.frame().await {
            Some(Ok(frame)) => bytes += frame.data_ref().map_or(0, |data| data.len()),
            Some(Err(_)) => return true,
            None => break,
        }
    }
    false
}
