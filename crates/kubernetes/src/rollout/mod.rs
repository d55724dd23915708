//! Changes a service, by carrying out the steps of `cutover_plan::rollout`.
//!
//! The cluster carries on with what was applied if the command dies. The service's record then still has
//! the earlier revision as current, which is how status, a rerun and a rollback know.

pub mod executor;
pub mod hooks;
mod monitor;
pub mod objects;
mod preflight;
pub mod prepare;
mod service;
mod undo;
pub mod ungrouped;

pub use service::ServiceRollout;
