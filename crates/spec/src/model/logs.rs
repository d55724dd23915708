//! Describes how much of a service's output each host keeps.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLimits {
    pub keep: Duration,
    /// In bytes, compressed.
    pub size: u64,
}

impl Default for LogLimits {
    fn default() -> Self {
        Self { keep: Duration::from_hours(7 * 24), size: 200 << 20 }
    }
}

impl LogLimits {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
