//! How a rollout ended for a host, for a service and for a member of a group.

use serde::Serialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its turn never came.
    #[default]
    Untouched,
    /// It ran what was asked for already.
    Unchanged,
    Changed,
    /// It runs what it ran before.
    Failed,
    Unreachable,
    /// It runs what it ran before, because of a failure elsewhere.
    RolledBack,
    /// It was to be rolled back, and that failed.
    RollbackFailed,
    Unknown,
}

impl Outcome {
    /// Whether the host runs what was asked for.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Changed | Self::Unchanged | Self::RollbackFailed)
    }
}

/// What a command may say of a service. Hosts are given by index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Conclusion {
    Succeeded,
    /// Every host runs what it ran before.
    Failed,
    /// It is not known what runs on these hosts.
    Unknown(Vec<usize>),
    Mixed {
        live: Vec<usize>,
        others: Vec<usize>,
    },
    /// All hosts have the change, but these went down afterwards.
    Down(Vec<usize>),
    /// The change is live on all hosts, but a later hook or an undo failed.
    LateFailure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemberOutcome {
    Applied,
    Failed,
    Skipped,
    RolledBack,
}
