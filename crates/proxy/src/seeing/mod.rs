//! What an operator can see of the traffic.

mod access_log;
pub mod metrics;

pub use access_log::AccessLog;
