//! Carries out this host's part of a rollout: prepare, stage, canary, swap, and commit or abort.

pub mod abort;
pub mod assets;
pub mod canary;
pub mod commit;
pub mod env_isolation;
mod history;
pub mod prepare;
pub mod preview;
pub mod progress;
pub mod replace;
mod source;
pub mod stage;
pub mod wait;
