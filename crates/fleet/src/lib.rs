//! Reaches hosts over SSH and coordinates them. It keeps no state on the operator's machine.

mod agent_client;
mod backend;
mod backup;
mod change;
mod console;
mod crossing;
pub mod doctor;
mod drift;
mod fleet;
mod forecast;
pub mod group;
mod hold;
mod host_change;
mod lock;
mod look;
mod maintenance;
pub mod placement;
mod release;
mod removal;
mod rollout;
mod shipment;
mod ssh;
mod supplier;
mod tail;
mod verify;
mod watch;

pub use backup::{BackupMethod, BackupTarget, Transfer, backup, restore};
pub use change::{apply_accessory, deploy, replace, restart, rollback, scale, switch};
pub use console::{ExecTarget, feed};
pub use crossing::outstanding;
pub use cutover_backend::{
    AnalysisResult, BatchPlan, BuildEvent, Deployed, Difference, Error, EventSink, EventSource,
    HistoryRecord, HookEvent, HookPlan, HostChange, HostFailure, HostPlan, HostReport, OnHost,
    Operator, Outcome, Partial, PlanReport, PlannedStep, ProgressEvent, Removed, listed,
};
pub use cutover_build::revision;
pub use cutover_plan::batches::ExceededLimit;
pub use cutover_plan::verdict::{AnalysisFault, Verdict};
pub use fleet::{SshBackend, Target};
pub use forecast::plan;
pub use hold::{Aborted, abort, promote};
pub use look::{history, left_behind, stats, status};
pub use maintenance::maintenance;
pub use removal::{Pruned, delete, prune, reset};
pub use tail::Tail;
pub use verify::figures_in_words;
