//! Checks a host's Podman, and serves its Docker-compatible API.

mod preflight;
mod service;

pub use service::Service;
