//! Runs a file's hooks and their undos, and takes hosts out of their load balancers.

mod balancer;
mod connections;
mod context;
mod lock_token;
mod masks;
mod migration;
mod runner;
mod variables;

pub use balancer::Balancers;
pub use connections::{RunnerConnections, outstanding, preconnect};
pub use context::{HookContext, StepError};
pub use lock_token::identify;
pub use masks::Masks;
pub use migration::{lock_other_hosts, reach_other_hosts};
pub use runner::HookRunner;
