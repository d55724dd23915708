//! Carries out a rollout's steps on one machine, and undoes them whatever becomes of the CLI.
//!
//! It needs no agent, engine or root. Its calls are in [`cutover_protocol::runner`].

mod debts;
mod haproxy;
mod outbox;
mod session;
mod signals;
mod task;

pub use debts::wind_up;
pub use session::serve;
