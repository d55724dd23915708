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

pub use assets::AssetOrder;
pub use bundle::Bundle;
pub use console::{Console, Control, Errand, Output, VolumeWork};
pub use dock::Dock;
pub use installation::Installation;
pub use replicas::{
    Address, Change, Exit, Forward, ImageWish, Instance, Kind, Launch, Life, LogSpan, Meter,
    Report, Runtime,
};
pub use site::Site;
pub use storage::{Contents, MountState, Storage};
