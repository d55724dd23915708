//! Runs replicas as containers, through the Docker Engine API, which Podman also serves.

mod assets;
mod components;
mod console;
mod container;
mod container_options;
mod engine;
mod ephemeral_mounts;
mod foreign_data;
mod host_dns;
mod image_archive;
mod image_check;
mod image_files;
mod images;
mod incomplete_image;
mod installation;
mod labels;
mod load;
mod log_limits;
mod logs;
mod mounts;
mod network;
mod pod;
mod project_files;
mod raw_api;
mod replicas;
mod rootless;
mod secrets;
mod storage;
mod takeover_plan;
mod volume_holder;
mod volumes;

pub(crate) use components::started_at_boot;
pub use engine::Docker;
pub(crate) use engine::{docker_socket, engine_of, podman_socket};
pub(crate) use raw_api::engine_at;
pub use takeover_plan::{KeptMount, TakeoverPlan};
