//! Makes one host match its desired state, for ever.
//!
//! The agent runs on one thread. No lock is held across an `await`, so whatever happens between two
//! of them happens at once.

mod access_log;
mod agent;
pub mod bridge;
mod certificates;
mod cluster;
mod console;
mod daemon;
mod dial;
mod gateways;
mod items;
mod journal;
mod leases;
mod logs;
mod machine;
mod mount_rules;
mod peers;
mod probe;
mod proxies;
mod sampler;
mod service;
mod services;
mod session;

pub use daemon::{linger, run};

/// A panic ends the agent, so no lock is ever seen poisoned.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
