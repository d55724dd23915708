//! Lists the errors that the proxy responds with, each with its status and text.

use hyper::StatusCode;

use crate::routing::Entrypoint;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProxyError {
    BadHost,
    BadBody,
    UnknownHost,
    AmbiguousPath,
    Unauthorized,
    Unsupported,
    NoTarget,
    Unreachable,
    BadResponse,
    Aborted,
    AmbiguousFraming,
    TooLarge,
    BodyTimeout,
    AppTimeout,
    Overloaded,
    BufferLost,
    NotMetrics,
}

impl From<std::io::Error> for ProxyError {
    fn from(_: std::io::Error) -> Self {
        Self::BufferLost
    }
}

impl ProxyError {
    /// For a request that no route matches. A gateway passes on only names that are declared.
    pub fn unrouted(entrypoint: &Entrypoint) -> Self {
        match entrypoint {
            Entrypoint::Public(_) => Self::UnknownHost,
            Entrypoint::Internal(_) => Self::NoTarget,
        }
    }

    pub fn status_and_text(self) -> (StatusCode, &'static str) {
        match self {
            Self::BadHost => (StatusCode::BAD_REQUEST, "The request needs one valid Host.\n"),
            Self::BadBody => (StatusCode::BAD_REQUEST, "The request's body is incomplete.\n"),
            Self::UnknownHost => {
                (StatusCode::NOT_FOUND, "No service has this host name and path.\n")
            }
            Self::AmbiguousPath => {
                (StatusCode::BAD_REQUEST, "The path can be read in more than one way.\n")
            }
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "A user and password are needed.\n"),
            Self::Unsupported => {
                (StatusCode::NOT_IMPLEMENTED, "This method or transfer coding is not supported.\n")
            }
            Self::AmbiguousFraming => {
                (StatusCode::BAD_REQUEST, "The request has both a length and a transfer coding.\n")
            }
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "The request's body is too large.\n"),
            Self::BodyTimeout => {
                (StatusCode::REQUEST_TIMEOUT, "The request's body stopped coming.\n")
            }
            Self::AppTimeout => {
                (StatusCode::GATEWAY_TIMEOUT, "The replica did not answer in time.\n")
            }
            Self::Overloaded => {
                (StatusCode::SERVICE_UNAVAILABLE, "The proxy has too many connections.\n")
            }
            Self::BufferLost => {
                (StatusCode::INTERNAL_SERVER_ERROR, "The proxy could not read the stored body.\n")
            }
            Self::NotMetrics => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n"),
            Self::NoTarget => (StatusCode::SERVICE_UNAVAILABLE, "No replica is ready.\n"),
            Self::Unreachable => (StatusCode::BAD_GATEWAY, "No replica can be reached.\n"),
            Self::BadResponse => (StatusCode::BAD_GATEWAY, "The replica gave no valid answer.\n"),
            Self::Aborted => {
                (StatusCode::GATEWAY_TIMEOUT, "The replica was replaced before it answered.\n")
            }
        }
    }
}
