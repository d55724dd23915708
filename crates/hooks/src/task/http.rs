//! Runs an `http` step: one request, with no proxy and no redirects.

use std::io::Read;
use std::time::Duration;

use cutover_net::http;
use cutover_protocol::Failure;
use cutover_protocol::hooks::{MAX_OUTPUT, Output};
use cutover_spec::HttpCall;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use ureq::http::{Method, Request, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectionDetails, Connector, DefaultConnector, Transport};
use ureq::{Agent, Error};

use super::http_request;
use super::output::{CapturedOutput, LineSplitter};
use super::variables::Variables;
use crate::context::{Context, Interruption, failed};

/// Enough to tell that a body is too long to keep.
const MAX_BODY: u64 = 2 * MAX_OUTPUT as u64;

pub async fn call(call: &HttpCall, context: Context<'_>) -> Result<Output, Failure> {
    let request = http_request::build(call, Variables(&context.task.env))?;
    let origin = origin(request.uri());
    let unanswered = |why| context.failure(why, &format!("{origin} did not answer"));

    let abandoned = CancellationToken::new();
    let (cancel_check, limit) = (CancelCheck(abandoned.clone()), context.task.timeout);
    let _abandon = abandoned.drop_guard();
    let (sender, response) = oneshot::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(exchange(request, limit, cancel_check)).ok())?;
    let response = context.limit(response).await.map_err(unanswered)?;

    match response.unwrap_or(Err(Error::ConnectionFailed)) {
        Ok((status, body)) => check_status(call, &origin, status, &body),
        Err(Error::Timeout(_)) => Err(unanswered(Interruption::TimedOut)),
        Err(error) => {
            Err(failed(format!("the request to {origin} failed: {}", http::describe(&error))))
        }
    }
}

/// The part of a URL that is safe to show.
fn origin(url: &Uri) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default())
}

fn check_status(
    call: &HttpCall,
    origin: &str,
    status: u16,
    body: &[u8],
) -> Result<Output, Failure> {
    let mut captured = CapturedOutput::default();
    let is_usual = call.statuses.is_empty() && (200..300).contains(&status);
    if is_usual || call.statuses.contains(&status) {
        captured.keep_output(body);
        return Ok(captured.into_output());
    }
    let mut splitter = LineSplitter::default();
    for line in splitter.feed(body).into_iter().chain(splitter.finish()) {
        captured.keep_line(line);
    }
    let failure = failed(format!("{origin} answered with status {status}"));
    let failure = failure.details(captured.into_last_lines());
    Err(match status {
        300..400 => failure.hint("redirects are not followed: use the final URL, or set `status`"),
        _ => failure,
    })
}

fn exchange(
    request: Request<Vec<u8>>,
    limit: Duration,
    cancel_check: CancelCheck,
) -> Result<(u16, Vec<u8>), Error> {
    let config = http::client_config(limit).proxy(None).max_redirects(0);
    let connector = DefaultConnector::new().chain(cancel_check);
    let agent = Agent::with_parts(config.build(), connector, DefaultResolver::default());
    let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(request.method());
    let response = if request.body().is_empty() && !expects_body {
        agent.run(request.map(drop))?
    } else {
        agent.run(request)?
    };
    let (status, mut body) = (response.status().as_u16(), Vec::new());
    response.into_body().into_reader().take(MAX_BODY).read_to_end(&mut body)?;
    Ok((status, body))
}

/// A thread cannot be stopped. This keeps one that was still connecting from sending its request
/// after the task has ended, and so after its undo.
#[derive(Debug)]
struct CancelCheck(CancellationToken);

impl<T: Transport> Connector<T> for CancelCheck {
    type Out = T;

    fn connect(&self, _: &ConnectionDetails, connection: Option<T>) -> Result<Option<T>, Error> {
        if self.0.is_cancelled() { Err(Error::ConnectionFailed) } else { Ok(connection) }
    }
}
