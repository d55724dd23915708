//! Describes the shadow step, which tests a new revision with requests whose answers reach no user.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// All its paths are as the app gets them, so without a prefix that the proxy strips.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shadow {
    /// The file's `for`.
    pub duration: Duration,
    /// Paths to GET, each with its query if it has one.
    pub requests: Vec<String>,
    /// Whether users' requests are copied, and kept for replay.
    pub copies_traffic: bool,
    /// Users' requests at or below these paths are neither copied nor kept.
    pub excluded: Vec<String>,
}

impl Shadow {
    /// How long the step may go on after `for`, while a path is in doubt.
    const OVERTIME: Duration = Duration::from_secs(20);

    pub fn time_limit(&self) -> Duration {
        self.duration + Self::OVERTIME
    }
}

impl Default for Shadow {
    fn default() -> Self {
        Self {
            duration: Duration::from_secs(10),
            requests: Vec::new(),
            copies_traffic: true,
            excluded: Vec::new(),
        }
    }
}
