//! Canary analysis and the shadow step: each judges a new revision by its requests, compared with the old one's.

mod paths;
mod request_stats;
pub mod shadow;
mod verdict;

pub use paths::{grants_access, looks_like_token, may_hold_secret, path_pattern, shown_path};
pub use request_stats::*;
pub use verdict::*;
