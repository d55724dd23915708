//! The client of the Kubernetes API.

mod client;
mod errors;
mod kind;
mod object;
mod replacement;
mod retry;

pub use client::{Api, HasKind, without_timestamp};
pub use errors::failed;
pub use kind::Kind;
pub(crate) use object::api_types;
pub use object::{Manifest, Object};
pub use retry::{poll_interval, with_retries};
