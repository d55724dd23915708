//! Stores a swapped release as the current one, and waits for the old replicas to go.

use std::sync::Arc;
use std::time::Duration;

use cutover_plan::{Gate, Stage};
use cutover_protocol::agent::Commit;
use cutover_protocol::status::Outcome;
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::ProgressSink;

use super::history;
use super::wait::{LAST_DRAIN, ROUTE_TIMEOUT, halted, leave_timeout, still_leaving};
use crate::service::Service;
use crate::state::{Phase, ServiceRecord, ServiceState, Suspend, out_of_order};

/// What a commit has replaced.
#[derive(Default)]
struct Replaced {
    had_old_replicas: bool,
    /// It returned to the standby. That is meant to be instant, and is done once it is stored.
    was_standby: bool,
}

pub async fn commit(
    service: &Arc<Service>,
    call: &Commit,
    report: ProgressSink<'_>,
) -> Result<(), Failure> {
    // A replica whose death is known, but not yet judged, must fail the commit.
    service.wait_until(ROUTE_TIMEOUT, |_| true).await;
    let Replaced { had_old_replicas, was_standby } = store(service, call).await?;
    if service.state().record.is_stopped() {
        return halted(service, report).await;
    }
    let drain = if was_standby { Duration::ZERO } else { LAST_DRAIN };
    let leaving =
        still_leaving(service, if call.has_later_hooks { leave_timeout(service) } else { drain })
            .await;
    let mut state = service.state();
    state.rollout.mark_rollback_reported();
    let count = state.on_standby().count() as u32;
    if had_old_replicas && count > 0 {
        report(Progress::OnStandby { count, duration: state.record.settings.policy.standby });
    }
    match leaving {
        Some(leaving) => report(leaving),
        None if had_old_replicas && count == 0 => report(Progress::OldStopped),
        None => {}
    }
    Ok(())
}

async fn store(service: &Arc<Service>, call: &Commit) -> Result<Replaced, Failure> {
    let transaction = service.transaction().await;
    let (replaced, written) = {
        let state = service.state();
        let record = &state.record;
        // The call is a repetition.
        if state.rollout.pending().is_none() && record.generation == call.generation.generation {
            return Ok(Replaced::default());
        }
        let pending = state.rollout_for(&call.generation)?;
        match pending.phase {
            Phase::Staged { gate: Gate::Failed { .. }, .. } => {
                return Err(Failure::new(
                    Code::GateFailed,
                    "a new replica was lost after the gate",
                ));
            }
            Phase::Staged { stage: Stage::Serving, .. } => {}
            _ => return Err(out_of_order()),
        }
        let (release, settings) = (pending.release.clone(), pending.settings.clone());
        let has_run = record.current().is_some_and(|old| old.replicas > 0 && !old.is_stopped);
        let is_replacement = has_run
            && !pending.keeps_revision(record)
            && release.replicas > 0
            && !release.is_accessory();
        let replaced = Replaced {
            had_old_replicas: is_replacement
                || state.replicas.iter().len() > release.replicas as usize,
            was_standby: record
                .active_standby()
                .is_some_and(|standby| standby.revision == release.revision),
        };
        if pending.changes_nothing(record) {
            drop(state);
            service.update(|state| {
                state.record.skip_generation();
                state.rollout.commit(None);
                state.suspension.set(Suspend::Behind, false);
            });
            return Ok(replaced);
        }
        let entry = history::entry(&state, pending, Outcome::Succeeded);
        let (standby, status) = (pending.next_standby(record), pending.replaced_status(record));
        let is_change = record.current().is_none_or(|old| {
            (&old.revision, old.replicas) != (&release.revision, release.replicas)
        });
        let is_unfinished = call.has_later_hooks && (record.is_unfinished || is_change);
        let previous = record.current().map(|old| (old.clone(), record.settings.clone()));
        let stored_entry = entry.clone();
        let change = move |record: &mut ServiceRecord| {
            (record.settings, record.standby) = (settings.clone(), standby.clone());
            record.is_unfinished = is_unfinished;
            record.commit(release.clone(), status);
            cutover_protocol::history::record(&mut record.history, stored_entry.clone());
        };
        let then = move |service: &Service, state: &mut ServiceState| {
            history::announce(service, &entry);
            state.rollout.commit(previous);
            state.suspension.set(Suspend::Behind, false);
            service.request_gc();
        };
        (replaced, transaction.commit(change, then))
    };
    written.await.map(|()| replaced)
}

/// All hooks after the commit have passed.
pub async fn finish(service: &Arc<Service>) -> Result<(), Failure> {
    if !service.state().record.is_unfinished {
        return Ok(());
    }
    service.transaction().await.write(|record| record.is_unfinished = false).await
}
