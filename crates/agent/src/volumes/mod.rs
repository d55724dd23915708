//! Protects the data in a service's volumes and host folders.

pub mod rules;
