//! Runs cutover's services on a Kubernetes cluster, through its API. Nothing is installed there.
//!
//! `manifest` builds the objects of a release, and is pure. `resources` has the types that live objects
//! are read into, and `state` what cutover stores. `rollout` carries out the steps of
//! `cutover_plan::rollout`.

mod api;
mod backend;
mod classes;
mod cluster;
mod commands;
mod exec;
mod images;
mod manifest;
mod names;
mod network;
mod pod_monitor;
mod port_forward;
mod resources;
mod rollout;
mod service_lock;
mod state;
mod volumes;

pub use cluster::{Cluster, only_on_hosts};
pub use commands::render::{Rendered, render};
