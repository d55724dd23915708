//! Carries out the steps of `cutover_plan::rollout` on leased hosts.

mod analysis;
mod driver;
mod executor;
mod leased;
mod report;

pub use analysis::figures_in_words;
pub use driver::Driver;
pub use executor::Executor;
pub use leased::{LeasedService, PreparedRevision};
