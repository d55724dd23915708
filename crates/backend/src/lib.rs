//! What a command asks of the place where services run, and what it is told: the same for SSH hosts
//! and for a cluster.

mod answers;
pub mod check;
mod choice;
mod error;
mod event;
mod plan_report;
pub mod group;
mod interface;
pub mod logins;
pub mod operator;
mod outcome;
mod rollback;
pub mod totals;
pub mod watch;
mod words;

pub use answers::{OnHost, Partial};
pub use choice::{not_deployed, refuse_accessory, the_only};
pub use error::{Error, HostFailure};
pub use event::{BuildEvent, EventSink, EventSource, HookEvent, ProgressEvent};
pub use plan_report::{
    BatchPlan, Difference, HookPlan, HostPlan, HostTarget, PlanReport, PlannedStep, RolloutStep, shares,
};
pub use interface::{Backend, Console, LineSink, LineStream};
pub use operator::Operator;
pub use outcome::{AnalysisResult, Deployed, HistoryRecord, HostChange, HostReport, Removed};
pub use rollback::{AskSecrets, RollbackRequest, SecretChanges, SecretChoice};
pub use words::{age, listed, word};
