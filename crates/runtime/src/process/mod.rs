//! Replicas as plain processes.
//!
//! Each has a folder and a keeper: a small parent that outlives the agent, bounds the log and
//! records the exit code.

mod console;
mod copies;
mod folder;
mod identity;
mod installation;
pub mod keeper;
mod log;
mod meter;
mod replicas;

pub use installation::detach;
pub use replicas::Processes;
