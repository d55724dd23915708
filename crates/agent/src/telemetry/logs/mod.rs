//! Collects the output of a service's containers, keeps it, and answers `logs` from it.
//!
//! Reading, masking and writing happen on a thread of their own. The agent's thread only says which
//! containers there are, and never locks a store.

mod collector;
mod containers;
mod kept;
mod probe_log;
mod queries;
mod reader;

pub use self::kept::{KeptLogs, collect, remove_container};
pub use self::probe_log::ProbeLog;
pub use self::queries::{follow, recent};
