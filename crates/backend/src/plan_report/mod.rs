//! The report of `plan`: what a deploy would do, worked out from what runs.

mod batch;
mod difference;
mod host;
mod rollout;
mod service;
mod step;

pub use batch::{BatchPlan, HookPlan};
pub use difference::Difference;
pub use host::{HostPlan, HostTarget, shares};
pub use rollout::RolloutStep;
pub use service::PlanReport;
pub use step::PlannedStep;
