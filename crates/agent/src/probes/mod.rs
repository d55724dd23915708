//! Runs the readiness, liveness and startup probes.

mod grpc;
mod plain_http;
pub mod probe;
pub mod prober;
