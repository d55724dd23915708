//! Who may change a service. A lease is a value that a connection owns, so it cannot outlive it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cutover_runtime::Report;
use cutover_spec::ServiceName;
use cutover_wire::{Code, Failure, Progress};
use jiff::Timestamp;
use tokio::sync::OwnedMutexGuard;

use crate::locked;
use crate::service::Service;

/// A command that has just ended may not have been seen to go.
const PARTING: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Leases {
    slots: Mutex<BTreeMap<ServiceName, Slot>>,
    retirement: Mutex<Weak<()>>,
}

#[derive(Default)]
struct Slot {
    /// Waiters are served in order.
    turn: Arc<tokio::sync::Mutex<()>>,
    holder: Weak<String>,
}

pub struct Lease {
    pub service: Arc<Service>,
    _holder: Arc<String>,
    _turn: OwnedMutexGuard<()>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.service.interrupt();
    }
}

/// While it lives, no lease is granted.
pub struct Retirement {
    _token: Arc<()>,
}

impl Leases {
    pub async fn acquire(
        &self,
        service: Arc<Service>,
        holder: &str,
        wait: Duration,
        report: Report<'_>,
    ) -> Result<Lease, Failure> {
        let name = &service.name;
        let held_by = |holder: &str| {
            Failure::new(Code::Locked, format!("{name} is locked by {holder}"))
                .hint("try again when that command has ended, or wait for it with `--wait-lock 5m`")
        };
        if locked(&self.retirement).strong_count() > 0 {
            return Err(held_by("an upgrade of the agent"));
        }
        let turn = locked(&self.slots).entry(name.clone()).or_default().turn.clone();
        if let Some(holder) = self.holder(name).filter(|_| !wait.is_zero()) {
            report(Progress::WaitingForLock { holder });
        }
        let Ok(turn) = tokio::time::timeout(wait.max(PARTING), turn.lock_owned()).await else {
            return Err(held_by(self.holder(name).as_deref().unwrap_or("another command")));
        };
        let holder = Arc::new(format!("{holder} since {:.0}", Timestamp::now()));
        locked(&self.slots).entry(name.clone()).or_default().holder = Arc::downgrade(&holder);
        Ok(Lease { service, _holder: holder, _turn: turn })
    }

    pub fn holder(&self, service: &ServiceName) -> Option<String> {
        Some(locked(&self.slots).get(service)?.holder.upgrade()?.to_string())
    }

    /// None while a lease is held, or another command is replacing the agent.
    pub fn retire(&self) -> Option<Retirement> {
        let mut retirement = locked(&self.retirement);
        let is_idle = locked(&self.slots).values().all(|slot| slot.turn.try_lock().is_ok());
        (is_idle && retirement.strong_count() == 0).then(|| {
            let token = Arc::new(());
            *retirement = Arc::downgrade(&token);
            Retirement { _token: token }
        })
    }
}
