//! Protects the data in a service's volumes and host folders.

pub mod backup;
pub mod check;
#[cfg(test)]
mod fixtures;
pub mod image_volumes;
pub mod inherited;
mod inspect;
pub mod known;
pub mod left_behind;
pub mod mounts;
mod ownership;
pub mod rollback;
