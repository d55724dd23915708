//! Holds the rules for a service's revisions, which hosts and Kubernetes share: how they are named,
//! ordered, committed and pruned, where a rollback leads, and what scale, stop and restart change.

mod adjustment;
mod kept_image;
mod naming;
mod records;
mod rollback;
mod stored;

pub use adjustment::{Adjustment, FixedCount, ReplicaCount, fixed_count, undoes_scale};
pub use kept_image::keep_image;
pub use naming::{name, next_sequence, sequence, unchanged};
pub use records::{Record, add_pending, adjusted, commit, current, find, find_kept, kept};
pub use rollback::{
    Interrupted, NoRollback, ServiceHistory, group_rollback, roll_back_spec, to_roll_back_to,
};
pub use stored::{RevisionStatus, StoredRevision, newest_running};
