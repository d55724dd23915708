//! Canary analysis: judges a new revision by its requests, compared with the old one's.

mod request_stats;
mod verdict;

pub use request_stats::*;
pub use verdict::*;
