//! Gives a gated revision a share of the traffic for analysis, or holds it for a preview token.

use std::collections::BTreeMap;
use std::sync::Arc;

use cutover_plan::analysis::RequestStats;
use cutover_plan::{Gate, Stage};
use cutover_protocol::agent::{self, DiscardHold, Generation, Shift};
use cutover_protocol::status::{HistoryEntry, Outcome};
use cutover_protocol::{Failure, Progress};
use cutover_runtime::ProgressSink;
use cutover_spec::Revision;

use super::history;
use super::wait::rolled_back;
use crate::routing::delivery::routed;
use crate::service::Service;
use crate::state::{Hold, Phase, ServiceRecord, ServiceState, out_of_order};

pub async fn shift(
    service: &Service,
    call: &Shift,
    report: ProgressSink<'_>,
) -> Result<(), Failure> {
    service.state().rollout_for(&call.generation)?;
    service.update(|state| state.rollout.set_split(call.split));
    routed(service).await?;
    report(Progress::Shifted { share: call.split.share });
    Ok(())
}

/// Reads the proxy's counts. Fails once a new replica has.
pub async fn measure(
    service: &Service,
    generation: &Generation,
) -> Result<BTreeMap<Revision, RequestStats>, Failure> {
    service.state().rollout_for(generation)?;
    service.state().rollout.mark_analysed();
    let mut all = service.deps.proxies.request_stats(&service.name).await;
    for stats in all.values_mut().filter(|stats| !stats.failed_paths.is_empty()) {
        let redactor = service.state().redactor();
        for (path, count) in std::mem::take(&mut stats.failed_paths) {
            *stats.failed_paths.entry(redactor.apply(path)).or_default() += count;
        }
    }
    Ok(all)
}

/// Stores the gated revision as held, so that it outlives the lease.
pub async fn hold(
    service: &Arc<Service>,
    call: &agent::Hold,
    report: ProgressSink<'_>,
) -> Result<(), Failure> {
    store_hold(service, call).await?;
    routed(service).await?;
    report(Progress::Held);
    Ok(())
}

async fn store_hold(service: &Arc<Service>, call: &agent::Hold) -> Result<(), Failure> {
    let transaction = service.transaction().await;
    let (hold, entry) = {
        let state = service.state();
        // The call is a repetition.
        if state.rollout.pending().is_none()
            && state.record.generation == call.generation.generation
        {
            return Ok(());
        }
        let pending = state.rollout_for(&call.generation)?;
        let Phase::Staged { stage: Stage::Gating, gate: Gate::Passed { .. }, .. } = pending.phase
        else {
            return Err(out_of_order());
        };
        let (release, settings) = (pending.release.clone(), pending.settings.clone());
        let is_new = !pending.keeps_revision(&state.record);
        let hold = is_new.then(|| Hold { release, settings, token: call.token.clone() });
        (hold, history::entry(&state, pending, Outcome::Held))
    };
    let stored_entry = entry.clone();
    let change = move |record: &mut ServiceRecord| {
        record.generation += 1;
        (record.hold, record.standby) = (hold.clone(), None);
        cutover_protocol::history::record(&mut record.history, stored_entry.clone());
    };
    let then = move |service: &Service, state: &mut ServiceState| {
        history::announce(service, &entry);
        state.rollout.take();
        service.request_gc();
    };
    transaction.commit(change, then).await
}

/// Ends a hold without its revision.
pub async fn discard(
    service: &Arc<Service>,
    call: &DiscardHold,
    report: ProgressSink<'_>,
) -> Result<(), Failure> {
    let transaction = service.transaction().await;
    service.state().record.check_generation(&call.generation)?;
    let Some(Hold { release, settings, .. }) = service.state().record.hold.clone() else {
        return Ok(());
    };
    let took_old_replicas = service.state().goal_under(&release, &settings).budget.unavailable > 0;
    let entry = HistoryEntry { outcome: Outcome::Succeeded, ..release.entry(&call.intent) };
    let then = move |service: &Service, state: &mut ServiceState| {
        history::record(service, state, entry);
        state.rollout.set_return_settings(Some(settings));
        service.request_gc();
    };
    transaction.commit(|record| record.hold = None, then).await?;
    service.save().await.ok();
    rolled_back(service, if took_old_replicas { u32::MAX } else { 0 }, report).await
}
