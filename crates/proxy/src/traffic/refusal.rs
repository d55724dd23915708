//! The answers that the proxy gives itself.

use hyper::header::{CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};

use super::body::Download;
use crate::routing::Entrance;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    BadHost,
    BadBody,
    UnknownHost,
    UnclearPath,
    Unauthorized,
    Unsupported,
    NoTarget,
    Unreachable,
    NoAnswer,
    Cut,
    Ambiguous,
    TooLarge,
    SlowBody,
    Silent,
    Overloaded,
    BufferLost,
    NotMetrics,
}

impl From<std::io::Error> for Refusal {
    fn from(_: std::io::Error) -> Self {
        Self::BufferLost
    }
}

impl Refusal {
    /// For a request that no route matches. A gateway passes on only names that are declared.
    pub fn unrouted(entrance: &Entrance) -> Self {
        match entrance {
            Entrance::Public(_) => Self::UnknownHost,
            Entrance::Internal(_) => Self::NoTarget,
        }
    }

    pub fn response(self) -> Response<Download> {
        let (status, text) = match self {
            Self::BadHost => (StatusCode::BAD_REQUEST, "The request needs one valid Host.\n"),
            Self::BadBody => (StatusCode::BAD_REQUEST, "The request's body is incomplete.\n"),
            Self::UnknownHost => {
                (StatusCode::NOT_FOUND, "No service has this host name and path.\n")
            }
            Self::UnclearPath => {
                (StatusCode::BAD_REQUEST, "The path can be read in more than one way.\n")
            }
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "A user and password are needed.\n"),
            Self::Unsupported => {
                (StatusCode::NOT_IMPLEMENTED, "This method or transfer coding is not supported.\n")
            }
            Self::Ambiguous => {
                (StatusCode::BAD_REQUEST, "The request has both a length and a transfer coding.\n")
            }
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "The request's body is too large.\n"),
            Self::SlowBody => (StatusCode::REQUEST_TIMEOUT, "The request's body stopped coming.\n"),
            Self::Silent => (StatusCode::GATEWAY_TIMEOUT, "The replica did not answer in time.\n"),
            Self::Overloaded => {
                (StatusCode::SERVICE_UNAVAILABLE, "The proxy has too many connections.\n")
            }
            Self::BufferLost => {
                (StatusCode::INTERNAL_SERVER_ERROR, "The proxy could not read the stored body.\n")
            }
            Self::NotMetrics => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n"),
            Self::NoTarget => (StatusCode::SERVICE_UNAVAILABLE, "No replica is ready.\n"),
            Self::Unreachable => (StatusCode::BAD_GATEWAY, "No replica can be reached.\n"),
            Self::NoAnswer => (StatusCode::BAD_GATEWAY, "The replica gave no valid answer.\n"),
            Self::Cut => {
                (StatusCode::GATEWAY_TIMEOUT, "The replica was replaced before it answered.\n")
            }
        };
        let mut response = Response::new(Download::text(text));
        *response.status_mut() = status;
        let plain = HeaderValue::from_static("text/plain; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, plain);
        if self == Self::Unauthorized {
            let challenge =
                HeaderValue::from_static(r#"Basic realm="Restricted", charset="UTF-8""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
