//! The commands, but for the changes of one service, which `rollout` carries out.

pub mod abort;
pub mod delete;
pub mod events;
pub mod group;
pub mod logs;
pub mod plan;
pub mod render;
pub mod status;
mod usage;
pub mod watch;
