//! Finds the current problems of each service, and announces when they begin and end.
//!
//! Loops watch the engine, the disks and the other hosts, and leave what they saw in the
//! [`HealthMonitor`]. A status only reads that, so it waits for none of them. Nothing here keeps a
//! command from running.

mod announcements;
mod assess;
mod disks;
mod engine;
mod monitor;
mod reachability;
mod record;
mod requests;

use jiff::Timestamp;

pub use self::announcements::{Announced, Change};
pub use self::assess::{count_requests, status};
pub use self::monitor::{HealthMonitor, run};

/// It ignores the direction, so that a clock which is set back makes nothing last for ever.
fn seconds_between(one: Timestamp, other: Timestamp) -> u64 {
    one.as_second().abs_diff(other.as_second())
}
