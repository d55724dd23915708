//! Makes one host match its desired state, for ever.
//!
//! The agent runs on one thread. No lock is held across an `await`, so whatever happens between two
//! of them happens at once.

mod acme;
mod agent;
pub mod bridge;
mod daemon;
mod dial;
mod failover;
mod peers;
mod probes;
mod proxy;
mod rpc;
mod service;
mod services;
mod telemetry;
mod upgrade;
mod volumes;

pub use daemon::{linger, run};

/// A panic ends the agent, so no lock is ever seen poisoned.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
