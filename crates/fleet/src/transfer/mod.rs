//! Builds images and other artifacts, and transfers them to the hosts.

pub(crate) mod artifacts;
mod upload_layers;
