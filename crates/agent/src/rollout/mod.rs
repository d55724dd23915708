//! Carries out this host's part of a rollout: prepare, stage, canary, swap, and commit or abort.

pub mod abort;
pub mod assets;
pub mod canary;
pub mod commit;
pub mod env_isolation;
pub mod failure_log;
pub mod history;
pub mod prepare;
pub mod preview;
pub mod progress;
pub mod replace;
pub mod shadow;
mod source;
pub mod stage;
pub mod wait;
