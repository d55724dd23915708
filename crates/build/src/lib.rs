//! Builds and pushes images, and packs images and folders for transfer. It runs on the operator's
//! machine, and knows no host.

mod artifact;
mod build;
mod builder;
mod cache;
mod context;
mod credentials;
mod engine;
mod export;
mod ignore;
mod listing;
mod loopback_registry;
mod platform;
mod push;
pub mod registry;
mod revision;
mod segments;
mod temp_folder;
mod temp_login;
mod variant;

pub use artifact::{Artifact, pack_failed};
pub use builder::Builder;
pub use credentials::own_login;
pub use engine::{Engine, LocalImage};
pub use platform::Platform;
pub use revision::{Replaced, outlasts_edits, replaced, revision};
pub use segments::{Blob, Segment};
