//! The commands that roll nothing out: they read state, run something on a host, or remove things.

pub(crate) mod backup;
pub(crate) mod exec;
pub(crate) mod logs;
pub(crate) mod maintenance;
pub(crate) mod removal;
pub(crate) mod status;
pub(crate) mod watch;
