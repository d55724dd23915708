//! The steps of a deploy on one host.

use cutover_spec::Revision;
use serde::Serialize;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "step")]
pub enum PlannedStep {
    Install,
    Pull,
    Ship,
    EndHold { revision: Revision },
    StopOld { count: u32 },
    Start { count: u32 },
    Gate,
    RunTask,
    Shadow { seconds: f64 },
    Traffic { percent: f64, seconds: f64 },
    Hold,
    Swap,
    Roll { count: u32, max_surge: u32, max_unavailable: u32 },
    Verify { seconds: f64 },
    Commit,
    Standby { count: u32, seconds: f64 },
    Scale { from: u32, to: u32 },
}

impl PlannedStep {
    pub(super) fn seconds_of_watching(&self) -> f64 {
        match self {
            Self::Traffic { seconds, .. } | Self::Verify { seconds } | Self::Shadow { seconds } => {
                *seconds
            }
            _ => 0.0,
        }
    }
}
