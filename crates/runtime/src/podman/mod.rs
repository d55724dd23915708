//! What Podman needs on a host before it can be spoken to as Docker is.

mod service;
mod survey;

pub use service::Service;
