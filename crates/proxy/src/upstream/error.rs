//! Classifies why an app did not respond, which decides whether a request may be retried.

use hyper::http;

use crate::message::BodyError;

pub type SendResult = Result<http::response::Parts, SendError>;

/// Why a request has no response.
pub enum SendError {
    /// The app has seen nothing of it, and its body is whole.
    Unsent,
    /// The connection ended before any of a response came.
    Lost(BodyError),
    /// The response is not valid.
    Invalid(BodyError),
}
