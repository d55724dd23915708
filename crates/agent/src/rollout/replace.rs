//! Replaces one replica on request, by the same rule that replaces an unhealthy one.

use std::time::Duration;

use cutover_plan::Goal;
use cutover_protocol::agent::Replace;
use cutover_protocol::status::Outcome;
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::ProgressSink;
use cutover_spec::ReplicaName;

use super::history;
use super::progress::showing_checks;
use crate::rpc::exec::{not_running, replica_at};
use crate::service::Service;
use crate::state::Transition;

/// The new replica comes first, under a spare index. It then gives way to one with the old name.
pub async fn replace(
    service: &Service,
    call: &Replace,
    report: ProgressSink<'_>,
) -> Result<(), Failure> {
    let (goal, mut entry, others, old) = {
        let state = service.state();
        state.record.check_generation(&call.generation)?;
        let current = state.record.current().filter(|current| !current.is_stopped);
        let current = current.ok_or_else(|| not_running(&state))?;
        let goal = state.goal(current);
        let own = state.replicas.of_revision(&goal.revision);
        let mut indexes: Vec<_> = own.map(|replica| replica.planned.index).collect();
        // Where healing or an interrupted run left a gap, the spare that fills it goes.
        let is_gap = call.index <= goal.count && !indexes.contains(&call.index);
        let index = match indexes.iter().max() {
            Some(spare) if is_gap => *spare,
            _ => call.index,
        };
        indexes.retain(|other| *other != index);
        (goal, current.entry(&call.intent), indexes, replica_at(&state, Some(index))?)
    };
    report(Progress::Starting { count: 1 });
    let replaced = async {
        replace_one(service, &goal, &old).await?;
        let spare = (service.state().replicas.of_revision(&goal.revision))
            .map(|replica| replica.planned.clone())
            .find(|replica| !others.contains(&replica.index));
        match spare {
            Some(spare) if spare.index > call.index => {
                replace_one(service, &goal, &spare.name).await
            }
            _ => Ok(()),
        }
    };
    let replaced = showing_checks(service, report, replaced).await;
    (entry.outcome, entry.reason) = match &replaced {
        Ok(()) => (Outcome::Succeeded, Some(format!("only {old}"))),
        Err(failure) => (Outcome::Failed, Some(failure.message.clone())),
    };
    service.update(|state| {
        state.replicas.cancel_replacements();
        history::record(service, state, entry);
    });
    service.save().await.ok();
    replaced.inspect(|()| report(Progress::GatePassed { targets: 1 }))
}

/// Waits until the replica has gone and the count is whole again.
async fn replace_one(service: &Service, goal: &Goal, old: &ReplicaName) -> Result<(), Failure> {
    service.update_replica(old, Transition::ReplaceRequested);
    let starting = goal.start_timeout + goal.min_ready_time + Duration::from_secs(10);
    let limit = service.state().record.time_to_leave() + starting;
    let mut detail = None;
    let outcome = service.wait_for(limit, |state| {
        let replicas = &state.replicas;
        if let Some(new) =
            replicas.iter().find(|new| !new.planned.is_ready() && !new.planned.is_condemned)
        {
            match (new.history.exit, &new.history.probe) {
                (Some(exit), _) if new.planned.has_exited() => detail = Some(exit.to_string()),
                (_, Some(result)) => detail = Some(result.to_string()),
                _ => {}
            }
        }
        let stays = replicas.get(old).is_some_and(|old| old.planned.is_condemned);
        let has_given_up = stays
            && !replicas.is_leaving(old)
            && replicas.of_revision(&goal.revision).count() <= goal.count as usize
            && replicas.has_failed_starts();
        let is_whole = !stays && replicas.serving_count() >= goal.count;
        (is_whole || has_given_up).then_some(is_whole)
    });
    if outcome.await == Some(true) {
        return Ok(());
    }
    Err(Failure::new(Code::GateFailed, format!("no replacement for {old} became ready"))
        .details(detail)
        .hint("`cutover events` says what became of it"))
}
