//! Where and how cutover keeps state on a host.

mod layout;
pub mod socket;
pub mod store;

pub use layout::{Home, ProxyHome, private_dir};
