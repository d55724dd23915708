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
        let (status, text) = match self {
            Self::BadHost => (400, "The request needs one valid Host.\n"),
            Self::BadBody => (400, "The request's body is incomplete.\n"),
            Self::UnknownHost => (404, "No service has this host name and path.\n"),
            Self::AmbiguousPath => (400, "The path can be read in more than one way.\n"),
            Self::Unauthorized => (401, "A user and password are needed.\n"),
            Self::Unsupported => (501, "This method or transfer coding is not supported.\n"),
            Self::AmbiguousFraming => {
                (400, "The request has both a length and a transfer coding.\n")
            }
            Self::TooLarge => (413, "The request's body is too large.\n"),
            Self::BodyTimeout => (408, "The request's body stopped coming.\n"),
            Self::AppTimeout => (504, "The replica did not answer in time.\n"),
            Self::Overloaded => (503, "The proxy has too many connections.\n"),
            Self::BufferLost => (500, "The proxy could not read the stored body.\n"),
            Self::NotMetrics => (404, "The metrics are at /metrics.\n"),
            Self::NoTarget => (503, "No replica is ready.\n"),
            Self::Unreachable => (502, "No replica can be reached.\n"),
            Self::BadResponse => (502, "The replica gave no valid answer.\n"),
            Self::Aborted => (504, "The replica was replaced before it answered.\n"),
        };
        (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), text)
    }
}
