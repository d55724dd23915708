//! Applies a route's rules to public requests. A route without rules skips this module.
//!
//! Each rule has a file of its own, and `apply` runs them in order.

mod apply;
mod assets;
mod basic_auth;
mod compression;
mod sticky;
mod strip_prefix;

pub use apply::{RulesOutcome, apply_rules, error_page};
