//! Lays out a host's state folder, and stores files in it atomically.

mod files;
mod layout;
pub mod mirror;
pub mod socket;
pub mod store;

pub use files::{if_exists, open_lock, private_dir, remove_dir, sync_parents, write_synced};
pub use layout::{ProxyDir, StateDir};
