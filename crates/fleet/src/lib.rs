//! Reaches hosts over SSH and coordinates them. It keeps no state on the operator's machine.

mod change;
mod connect;
mod error;
mod event;
mod fleet;
mod link;
mod lock;
mod look;
mod operator;
mod removal;
mod rollout;

pub use change::{deploy, rollback, scale};
pub use error::{Error, HostFailure, listed};
pub use event::{Event, Sink};
pub use fleet::{OnHost, Partial, Reach};
pub use look::{Logs, Record, history, left_behind, status};
pub use operator::Operator;
pub use removal::{Pruned, Removed, delete, prune, reset};
pub use rollout::{HostChange, Rolled};
