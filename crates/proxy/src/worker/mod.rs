//! Holds the state of one worker thread: its client connections, their timeouts, and its pools.

mod connections;
mod context;
mod status;
mod timeouts;

pub use connections::{ConnectionCounts, ConnectionPermit, Connections};
pub use context::Worker;
pub use status::{ClientGuard, WorkerStatus};
pub use timeouts::{CLOSE_GRACE, Command, ConnectionState, Mode, WaitingFor};
