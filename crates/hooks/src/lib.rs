//! Runs a rollout's hooks on one machine, and runs their undos even if the CLI is gone.
//!
//! It needs no agent, engine or root. Its calls are in [`cutover_protocol::hooks`].

mod context;
mod haproxy;
mod outbox;
mod session;
mod signals;
mod task;
mod undo;

pub use session::serve;
pub use undo::run_leftover_undos;
