//! Posting what happened to a webhook. The command line and the agent both do.

mod notice;
mod post;

pub use notice::Notice;
pub use post::post;
