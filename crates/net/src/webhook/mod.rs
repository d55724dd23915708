//! Posts notifications to webhooks, for the CLI and for the agent.

mod notice;
mod post;

pub use notice::Notice;
pub use post::{Posted, post};
