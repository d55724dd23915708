//! Records commands in a service's history and in the event log.

use std::time::Duration;

use cutover_protocol::history;
use cutover_protocol::status::{HistoryEntry, Outcome};

use crate::service::Service;
use crate::state::{PendingRollout, Phase, ServiceState};
use crate::telemetry::events::EventKind;

pub fn entry(state: &ServiceState, pending: &PendingRollout, outcome: Outcome) -> HistoryEntry {
    let changes = state.record.current().map(|current| current.differences(&pending.release));
    let has_passed = matches!(outcome, Outcome::Succeeded | Outcome::Held);
    HistoryEntry {
        outcome,
        changes: changes.unwrap_or_default(),
        startup: if has_passed { startup(state, pending) } else { None },
        ..pending.release.entry(&pending.intent)
    }
}

/// In seconds, the longest that a replica took to become ready, if any was created for the rollout.
fn startup(state: &ServiceState, pending: &PendingRollout) -> Option<f64> {
    let Phase::Staged { began, .. } = pending.phase else { return None };
    let times = state.replicas.of_revision(&pending.release.revision).filter_map(|replica| {
        let launched = replica.history.launched.filter(|at| *at >= began)?;
        replica.planned.proven_at(Duration::ZERO)?.checked_sub(launched)
    });
    times.max().map(|time| time.as_millis() as f64 / 1000.0)
}

/// Records how a command ended, without waiting for the disk. A full disk loses only the entry.
pub fn record(service: &Service, state: &mut ServiceState, entry: HistoryEntry) {
    announce(service, &entry);
    // A record that says "nothing should run" is not started over replicas that it never knew.
    if state.replicas.is_empty() {
        state.record.create();
    }
    if state.record.exists() {
        state.record.change(|record| history::record(&mut record.history, entry));
    }
}

pub fn announce(service: &Service, entry: &HistoryEntry) {
    let HistoryEntry { intent, revision, replicas, outcome, reason, .. } = entry;
    let revision =
        revision.as_ref().map(|revision| format!("rev={revision}, ")).unwrap_or_default();
    let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let outcome = format!("{outcome:?}").to_lowercase().replace("running", "began");
    let message = format!(
        "{} by {} ({revision}{replicas} replica(s)) {outcome}{reason}",
        intent.action, intent.user
    );
    service.events.note(EventKind::Change, None, message);
}
