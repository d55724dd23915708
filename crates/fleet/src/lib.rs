//! Reaches hosts over SSH and coordinates them. It keeps no state on the operator's machine.

mod backup;
mod change;
mod connect;
mod console;
mod crossing;
mod destination;
mod drift;
pub mod fitness;
mod fleet;
mod forecast;
pub mod group;
mod hold;
mod host_change;
mod link;
mod lock;
mod look;
mod maintenance;
pub mod pool;
mod release;
mod removal;
mod rollout;
mod shipment;
mod supplier;
mod tail;
mod verify;
mod watch;

pub use backup::{BackupTarget, Method, Transfer, backup, restore};
pub use change::{apply_accessory, deploy, replace, restart, rollback, scale, switch};
pub use console::{Visit, feed};
pub use crossing::outstanding;
pub use cutover_destination::{
    BatchForecast, Difference, Error, Event, Forecast, HostChange, HostFailure, HostForecast,
    HostReport, Judged, OnHost, Operator, Outcome, Partial, Place, Record, Removed, Rolled, Sink,
    Step, StepForecast, StepNews, SupplyNews, listed,
};
pub use cutover_plan::batches::Excess;
pub use cutover_plan::verdict::{Fault, Verdict};
pub use cutover_supply::revision;
pub use fleet::{Reach, Target};
pub use forecast::plan;
pub use hold::{Aborted, abort, promote};
pub use look::{history, left_behind, stats, status};
pub use maintenance::maintenance;
pub use removal::{Pruned, delete, prune, reset};
pub use tail::Tail;
pub use verify::figures_in_words;
