//! Delays background writes for as long as an upgrade may still be undone.
//!
//! State is always written in the newest format, which the earlier agent cannot read. After a failed
//! upgrade that agent is started again, so until then the new one keeps its changes in memory.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// Well above the time that a bridge gives a new agent before it restores the earlier one.
const LONGEST: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct UpgradeWindow {
    is_open: watch::Sender<bool>,
    deadline: Instant,
}

impl UpgradeWindow {
    pub fn new(is_upgrade: bool) -> Self {
        Self { is_open: watch::Sender::new(is_upgrade), deadline: Instant::now() + LONGEST }
    }

    /// A command has begun to change the host, so the bridge has accepted this agent.
    pub fn close(&self) {
        self.is_open.send_replace(false);
    }

    pub fn is_open(&self) -> bool {
        *self.is_open.borrow() && Instant::now() < self.deadline
    }

    pub async fn closed(&self) {
        timeout_at(self.deadline, self.is_open.subscribe().wait_for(|is_open| !is_open)).await.ok();
    }
}
