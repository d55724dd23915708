//! Remembers the latest HTTP probes of a replica, by which their lines in its log are recognised.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use cutover_logs::probes::ProbeRequest;
use jiff::Timestamp;

use crate::locked;

const KEPT: usize = 32;

#[derive(Clone, Default)]
pub struct ProbeLog(Arc<Mutex<VecDeque<ProbeRequest>>>);

impl ProbeLog {
    /// Notes a probe that has just passed.
    pub fn passed(&self, path: &str, status: u16, sent: Timestamp) {
        let mut probes = locked(&self.0);
        if probes.len() == KEPT {
            probes.pop_front();
        }
        let (path, answered) = (path.to_owned(), Timestamp::now());
        probes.push_back(ProbeRequest { path, status, sent, answered });
    }

    pub(super) fn latest(&self) -> Vec<ProbeRequest> {
        locked(&self.0).iter().cloned().collect()
    }
}
