//! Runs one-off copies of a service: scheduled jobs, tasks, the `exec` steps of hooks, and `cutover run`.
//!
//! Every run is stored in the service's record before it starts, and its outcome when it ends.

mod abort;
mod runner;
mod schedule;
mod time_limit;
mod transcript;

pub use self::abort::abort_runs;
pub use self::runner::{AttachedRun, Jobs};
pub use self::schedule::run_schedule;
