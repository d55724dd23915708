//! What cutover stores in a cluster: releases, records and locks.

pub mod lease;
mod record;
mod release;
mod secrets;
mod snapshot;

pub use record::{RevisionRecord, ServiceRecord};
pub use release::{PodContainer, Release};
pub use secrets::StoredSecrets;
pub use snapshot::{PreparedRevision, Snapshot};
