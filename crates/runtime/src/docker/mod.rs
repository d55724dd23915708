//! Replicas as containers, through the Engine API, which Podman speaks too.

mod arrival;
mod assets;
mod console;
mod container;
mod engine;
mod ephemeral_mounts;
mod foreign;
mod holder;
mod image_files;
mod images;
mod installation;
mod labels;
mod logs;
mod mounts;
mod network;
mod own;
mod pod;
mod raw;
mod replicas;
mod rootless;
mod secrets;
mod storage;
mod volumes;

pub use engine::Docker;
pub(crate) use engine::usual_socket;
pub(crate) use own::started_at_boot;
pub(crate) use raw::engine_at;
