//! Builds, pushes and packs, on the operator's machine, what is to be deployed. It knows no host.

mod build;
mod credentials;
mod engine;
mod folder;
mod lending;
mod parcel;
mod platform;

pub use build::BuildOrder;
pub use credentials::own_login;
pub use engine::{Engine, LocalImage, Say};
pub use parcel::{Block, Parcel};
pub use platform::Platform;
