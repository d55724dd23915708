//! Checks and creates what a release's volumes are stored on.

pub mod claims;
pub mod host_paths;
