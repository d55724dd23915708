//! Carries out the steps of `cutover_plan::rollout` on leased hosts.

mod analysis;
mod driver;
mod executor;
mod leased;
mod report;

pub use analysis::describe_stats;
pub use driver::Driver;
pub use executor::Executor;
pub use leased::{LeasedService, PreparedRevision};
