//! Reaches hosts over SSH and coordinates them. It keeps no state on the operator's machine.

mod backup;
mod change;
mod connect;
mod console;
mod error;
mod event;
mod fleet;
pub mod group;
mod link;
mod lock;
mod look;
mod operator;
mod release;
mod removal;
mod rollout;
mod tail;

pub use backup::{Method, Transfer, backup, restore};
pub use change::{apply_accessory, deploy, replace, restart, rollback, scale, switch};
pub use console::{Visit, feed};
pub use error::{Error, HostFailure, listed};
pub use event::{Event, Place, Sink};
pub use fleet::{OnHost, Partial, Reach, Target};
pub use look::{Record, history, left_behind, stats, status};
pub use operator::{Operator, revision};
pub use removal::{Pruned, Removed, delete, prune, reset};
pub use rollout::{HostChange, Rolled};
pub use tail::Tail;
