//! Builds, pushes and packs, on the operator's machine, what is to be deployed. It knows no host.

mod build;
mod context;
mod credentials;
mod engine;
mod folder;
mod git;
mod ignore;
mod lending;
mod parcel;
mod platform;

pub use build::BuildRequest;
pub use credentials::own_login;
pub use engine::{Engine, LocalImage, OutputSink};
pub use git::{Replaced, replaced, revision};
pub use parcel::{Artifact, Block};
pub use platform::Platform;
