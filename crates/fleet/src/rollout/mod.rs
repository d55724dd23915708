//! Carries out the steps of `cutover_plan::rollout` on leased hosts.

mod announce;
mod canary_analysis;
mod driver;
mod executor;
mod failure_log;
mod leased_service;
mod report;
mod shadow;
mod step_context;
mod task;

pub use canary_analysis::describe_stats;
pub use driver::Driver;
pub use executor::Executor;
pub use leased_service::{LeasedService, PreparedRevision, check_recreate};
pub use shadow::describe_findings;
