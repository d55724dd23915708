//! Starts, stops, lists and watches replicas, and cutover's own two processes.

mod assets;
mod bundle;
mod console;
mod dock;
pub mod docker;
pub mod host_paths;
mod installation;
pub mod podman;
mod ports;
pub mod process;
mod replicas;
mod secret_files;
mod site;
mod storage;
mod systemd;

pub use assets::AssetCopy;
pub use bundle::Bundle;
pub use console::{Console, Control, ExecRequest, Output, VolumeWork};
pub use dock::StagingArea;
pub use installation::Installation;
pub use replicas::{
    Address, Exit, Forward, ImageRequest, Instance, InstanceState, Launch, LaunchKind, LogSpan,
    ProgressSink, ResourceUsage, Runtime, RuntimeEvent,
};
pub use site::InstallLocation;
pub use storage::{Contents, MountState, Storage};
