//! Where and how cutover keeps state on a host.

mod layout;
pub mod socket;
pub mod store;

pub use layout::{ProxyDir, StateDir, private_dir};
