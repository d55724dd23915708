//! cutover's pure planner: desired state, observed state and the time in; the route, the next
//! actions and the reasons for waiting out. It does no I/O and remembers nothing.

mod backoff;
pub mod batches;
mod desired;
mod gate;
mod headcount;
pub mod model;
mod observed;
pub mod placement;
mod plan;
pub mod revisions;
pub mod tally;
pub mod verdict;
pub mod waves;

pub use desired::{Budget, Desired, Goal, Stage};
pub use gate::{Gate, GateFailure, gate};
pub use observed::{Condition, ExitInfo, FailureStreak, Moment, Observed, Replica, Traffic};
pub use plan::{Action, Plan, Wait, plan};
pub use revisions as revision;
