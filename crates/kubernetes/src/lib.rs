//! Runs cutover's services on a Kubernetes cluster, through its API. Nothing is installed there.
//!
//! `manifest` says what a release comes to, and is pure. `change` takes one service from one release to
//! another, and `undo` back if that fails. The commands are made of those.

mod aliases;
mod api;
mod certificate;
mod change;
mod claims;
mod classes;
mod cluster;
mod commands;
mod console;
mod events;
mod faults;
mod follow;
mod forecast;
mod found;
mod group;
mod host_paths;
mod image_volumes;
mod images;
mod lease;
mod ledger;
mod logs;
mod manifest;
mod names;
mod objects;
mod pods;
mod refusal;
mod registry;
mod release;
mod removal;
mod render;
mod replacement;
mod status;
mod steps;
mod trial;
mod undo;
mod usage;
mod watch;
mod workload;

pub use cluster::Cluster;
pub use refusal::only_on_hosts;
pub use render::{Rendered, render};
