//! Applies the health gate to a staged release, up to its commit, and rolls back one that fails.

use cutover_plan::{Gate, GateFailure, Moment};
use cutover_protocol::status::Outcome;
use cutover_protocol::{Code, Failure};
use cutover_runtime::LogSpan;
use cutover_spec::ReplicaName;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::observe::INSPECT_TIMEOUT;
use crate::probes::probe::ProbeResult;
use crate::rollout::abort::roll_back;
use crate::service::Service;
use crate::state::{PendingRollout, Phase, ServiceState, TrackedReplica};

const LAST_LINES: u32 = 20;

/// Gives the time at which to check again, should nothing happen before.
pub async fn check(service: &Service) -> Option<Moment> {
    let verdict = evaluate(&service.state(), service.now())?;
    service.state().rollout.set_gate(verdict.clone());
    let (name, why) = match verdict {
        Gate::Pending { wake_at, .. } => return wake_at,
        Gate::Passed { .. } => return None,
        Gate::Failed { replica, why } => (replica, why),
    };
    // The last lines are read first, because the rollback removes the replica.
    let culprit = exited_sidecar(&service.state(), &name).unwrap_or_else(|| name.clone());
    let lines = service.logs(&culprit, LogSpan::Last(LAST_LINES)).map(|line| line.text).collect();
    let log = timeout(INSPECT_TIMEOUT, lines).await.unwrap_or_default();

    let mut state = service.state();
    let pending = state.rollout.pending()?;
    if matches!(pending.gate(), Some(Gate::Failed { .. })) && !state.record.is_in_transaction() {
        let failure = describe(&state, pending, state.replicas.get(&name)?, why, log);
        roll_back(service, &mut state, Outcome::Failed, failure);
    }
    None
}

/// None where nothing is staged, or a commit may be on its way to the disk.
fn evaluate(state: &ServiceState, now: Moment) -> Option<Gate> {
    let pending = state.rollout.pending()?;
    let Phase::Staged { began, stage, .. } = pending.phase else { return None };
    if state.record.is_in_transaction() {
        return None;
    }
    let mut goal = state.goal(&pending.release);
    if !pending.needs_gate(&state.record) {
        return Some(Gate::Passed { ready: goal.count });
    }
    // Replicas that come from another host must be ready before that one gives them up.
    if pending.budget.is_some() {
        let had = state.record.current().map_or(0, |current| current.replicas);
        goal.budget.surge += goal.count.saturating_sub(had);
    }
    Some(cutover_plan::gate(&goal, stage, began, &state.replicas.observed(), now))
}

fn exited_sidecar(state: &ServiceState, name: &ReplicaName) -> Option<ReplicaName> {
    let replica = state.replicas.get(name).filter(|replica| replica.planned.has_exited())?;
    let sidecars = &state.release_of(replica)?.template.sidecars;
    Some(sidecars.get(replica.history.exit?.sidecar?)?.name_in(name))
}

/// Says why a replica did not pass the gate.
fn describe(
    state: &ServiceState,
    pending: &PendingRollout,
    replica: &TrackedReplica,
    why: GateFailure,
    log: Vec<String>,
) -> Failure {
    let TrackedReplica { planned, history, .. } = replica;
    if let Some(failure) = &history.start_failure {
        return failure.clone();
    }
    let stopped_for = history.failed_probe.as_ref();
    let last_check = stopped_for.map(|probe| &probe.last).or(history.probe.as_ref());
    let (what, hint) = match why {
        _ if let Some(probe) = stopped_for => {
            (probe.to_string(), "see its last check and lines above, and fix the app or that check")
        }
        GateFailure::Exited => (
            state.describe_exit(replica, history.exit.unwrap_or_default()),
            "see its last lines above, and check `command` and `env`",
        ),
        GateFailure::Relapsed => {
            ("passed its check, then failed it".to_owned(), "see its last lines above")
        }
        GateFailure::TimedOut => (
            format!("was not ready within {:?}", pending.release.template.app.health.timeout),
            "a check needs a 2xx answer, an open port or exit code 0: fix the app or `healthcheck`, or raise `healthcheck.timeout`",
        ),
    };
    // An exit of its own is not explained by a check that had not passed yet.
    let is_due_to_check = stopped_for.is_some() || why == GateFailure::TimedOut;
    let hint = match last_check {
        Some(ProbeResult { hint: Some(own), .. }) if is_due_to_check => *own,
        _ => hint,
    };
    let check = last_check.iter().map(|result| format!("last check: {result}"));
    let heading = if log.is_empty() { "it printed nothing" } else { "its last lines:" };
    let (code, test) = if pending.is_analysed && why != GateFailure::TimedOut {
        (Code::VerifyFailed, "verification")
    } else {
        (Code::GateFailed, "health gate")
    };
    Failure::new(code, format!("{test} failed: {} {what}", planned.name))
        .details(
            check.chain([heading.to_owned()]).chain(log.iter().map(|line| format!("  {line}"))),
        )
        .hint(hint)
}
