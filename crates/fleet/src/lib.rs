//! Reaches hosts over SSH and coordinates them. It keeps no state on the operator's machine.

mod backup;
mod change;
mod connect;
mod console;
mod error;
mod event;
mod fleet;
mod forecast;
pub mod group;
mod hold;
mod link;
mod lock;
mod look;
mod operator;
mod release;
mod removal;
mod rollout;
mod tail;
mod verify;

pub use backup::{Method, Transfer, backup, restore};
pub use change::{apply_accessory, deploy, replace, restart, rollback, scale, switch};
pub use console::{Visit, feed};
pub use cutover_plan::verdict::{Fault, Verdict};
pub use error::{Error, HostFailure, listed};
pub use event::{Event, Place, Sink};
pub use fleet::{OnHost, Partial, Reach, Target};
pub use forecast::{Difference, Forecast, HostForecast, Step, plan};
pub use hold::{Aborted, abort, promote};
pub use look::{Record, history, left_behind, stats, status};
pub use operator::{Operator, revision};
pub use removal::{Pruned, Removed, delete, prune, reset};
pub use rollout::{HostChange, Rolled};
pub use tail::Tail;
pub use verify::{Judged, figures_in_words};
