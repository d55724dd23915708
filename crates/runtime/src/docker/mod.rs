//! Replicas as containers, through the Engine API.

mod arrival;
mod assets;
mod console;
mod container;
mod engine;
mod images;
mod installation;
mod labels;
mod network;
mod own;
mod replicas;
mod secrets;
mod volumes;

pub use engine::Docker;
