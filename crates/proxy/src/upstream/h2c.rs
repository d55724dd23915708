//! Sends requests to an app over HTTP/2 without TLS.

use std::error::Error;
use std::io;

use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::header::{CONNECTION, HOST};
use hyper::http::request;
use hyper::http::uri::{self, Authority, Scheme};
use hyper::rt::Executor;
use hyper::{Request, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio_util::sync::CancellationToken;

use super::{SendError, SendResult};
use crate::message::{BUFFER_SIZE, RequestBody, STREAM_WINDOW};
use crate::tls::Stream;

pub struct H2c {
    sender: SendRequest<RequestBody>,
    pub body: Option<Incoming>,
}

impl H2c {
    pub async fn new(stream: Stream, abort_token: &CancellationToken) -> io::Result<Self> {
        let tasks = AbortableExecutor(abort_token.clone());
        let handshake = Builder::new(tasks.clone())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW)
            .max_header_list_size(BUFFER_SIZE as u32)
            .max_send_buf_size(BUFFER_SIZE)
            .handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        tasks.execute(connection);
        Ok(Self { sender, body: None })
    }

    pub fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }

    pub async fn send(&mut self, head: &request::Parts, body: &mut RequestBody) -> SendResult {
        let mut failure = match self.sender.try_send_request(to_http2(head, body)).await {
            Ok(response) => {
                let (head, body) = response.into_parts();
                self.body = Some(body);
                return Ok(head);
            }
            Err(failure) => failure,
        };
        Err(match failure.take_message() {
            Some(unsent) => {
                *body = unsent.into_body();
                SendError::Unsent
            }
            None if failure.error().is_parse() || is_reset(failure.error()) => {
                SendError::Invalid(failure.into_error().into())
            }
            None => SendError::Lost(failure.into_error().into()),
        })
    }
}

/// Whether the app reset a stream that it may have processed. That must not be retried.
fn is_reset(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause
        .is_some_and(|cause| cause.is_reset() && cause.reason() != Some(h2::Reason::REFUSED_STREAM))
}

fn to_http2(head: &request::Parts, body: &mut RequestBody) -> Request<RequestBody> {
    let mut headers = head.headers.clone();
    // hyper would take out the `TE` that it names, which gRPC requires.
    headers.remove(CONNECTION);
    let name = headers.remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let mut target = uri::Parts::from(head.uri.clone());
    target.scheme = Some(Scheme::HTTP);
    // HTTP/1.0 needs no name, and HTTP/2 does.
    target.authority = Some(name.unwrap_or_else(|| Authority::from_static("localhost")));

    let mut request = Request::new(std::mem::take(body));
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = Uri::from_parts(target).unwrap_or_default();
    *request.version_mut() = Version::HTTP_2;
    *request.headers_mut() = headers;
    request
}

#[derive(Clone)]
struct AbortableExecutor(CancellationToken);

impl<F: Future + 'static> Executor<F> for AbortableExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(self.0.clone().run_until_cancelled_owned(task));
    }
}
