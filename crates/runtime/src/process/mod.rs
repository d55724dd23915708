//! Runs replicas as plain processes.
//!
//! Each has a folder and a supervisor: a small parent process that outlives the agent, rotates the
//! log and records the exit code.

mod console;
mod folder;
mod identity;
mod installation;
mod log;
mod replicas;
mod supervisor;
mod supervisor_socket;
mod usage;

pub use replicas::Processes;
pub use supervisor::{detach, supervise};
