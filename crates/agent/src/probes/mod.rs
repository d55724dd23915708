//! Runs the readiness, liveness and startup probes.

pub mod probe;
pub mod prober;
