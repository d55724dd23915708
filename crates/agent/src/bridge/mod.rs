//! The program that `ssh` runs on a host, to connect the CLI to the agent or to the hook runner.

pub(crate) mod calls;
pub(crate) mod connect;
mod removal;

pub use self::connect::run;
