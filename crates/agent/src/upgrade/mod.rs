//! Replaces the agent with another build, so that a failed upgrade changes nothing.

pub mod replacement;
pub mod window;
