//! Answers the calls of the CLI.

pub mod caller;
pub mod console;
pub mod exec;
pub mod leases;
mod port_forward;
pub mod responder;
pub mod session;
