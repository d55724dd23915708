//! What an address for metrics answers.

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response};

use super::body::Download;
use super::client::Client;
use super::refusal::Refusal;
use crate::seeing::metrics::{self, Metrics};

/// None on any other listener.
pub fn answer<B>(client: &Client, request: &Request<B>) -> Option<Response<Download>> {
    let table = client.worker.routing.table();
    let services = table.measured(&client.entrance)?;
    if request.uri().path() != "/metrics" {
        return Some(Refusal::NotMetrics.response());
    }
    let mut response = Response::new(Download::text(Metrics::read(services).to_string()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(metrics::CONTENT_TYPE));
    Some(response)
}
