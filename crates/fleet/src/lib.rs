//! Reaches hosts over SSH and coordinates them. It keeps no state on the operator's machine.

mod agent_client;
mod backend;
mod change;
mod commands;
pub mod doctor;
mod drift;
mod fleet;
mod forecast;
pub mod group;
mod hold;
mod hooks;
mod host_change;
mod lock;
pub mod placement;
mod release;
mod rollout;
mod ssh;
mod transfer;
mod verify;

pub use change::{apply_accessory, deploy, replace, restart, rollback, scale, switch};
pub use commands::backup::{BackupMethod, BackupTarget, Transfer, backup, restore};
pub use commands::exec::{ExecTarget, feed};
pub use commands::logs::Tail;
pub use commands::maintenance::maintenance;
pub use commands::removal::{Pruned, delete, prune, reset};
pub use commands::status::{history, left_behind, stats, status};
pub use cutover_backend::{
    AnalysisResult, BatchPlan, BuildEvent, Deployed, Difference, Error, EventSink, EventSource,
    HistoryRecord, HookEvent, HookPlan, HostChange, HostFailure, HostPlan, HostReport, OnHost,
    Operator, Outcome, Partial, PlanReport, PlannedStep, ProgressEvent, Removed, listed,
};
pub use cutover_build::revision;
pub use cutover_plan::analysis::{AnalysisFault, Verdict};
pub use cutover_plan::rollout::ExceededLimit;
pub use fleet::{SshBackend, Target};
pub use forecast::plan;
pub use hold::{Aborted, abort, promote};
pub use hooks::outstanding;
pub use verify::figures_in_words;
