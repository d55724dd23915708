//! Reports the progress of a health gate to the CLI.

use std::pin::pin;
use std::time::Duration;

use cutover_plan::{Condition, Moment};
use cutover_protocol::{Code, Failure, GateReports, Progress};
use cutover_runtime::ProgressSink;
use tokio::time::timeout;

use crate::service::Service;
use crate::state::{Release, ServiceState};

/// Remembers what it has reported, so that each milestone is reported once.
#[derive(Default)]
pub struct GateProgress {
    waiting: bool,
    starting: bool,
    running: bool,
    has_warned: bool,
}

impl GateProgress {
    pub fn report(&mut self, state: &ServiceState, release: &Release, report: ProgressSink<'_>) {
        let leaving = state.replicas.leaving_names();
        if !self.waiting && state.replicas.is_waiting_for_room() && !leaving.is_empty() {
            self.waiting = true;
            report(Progress::WaitingForRoom { leaving });
        }
        let mut own: Vec<_> =
            state.replicas.of_revision(&release.revision).map(|own| &own.planned).collect();
        own.sort_by_key(|replica| replica.index);
        let creating =
            own.iter().filter(|replica| replica.condition == Condition::Creating).count();
        if !self.starting && creating > 0 {
            self.starting = true;
            report(Progress::Starting { count: creating as u32 });
        }
        let replicas = state.replicas.of_revision(&release.revision);
        let mut sidecars = replicas.flat_map(|replica| replica.history.sidecars.iter());
        if self.starting
            && !self.has_warned
            && let Some((name, sidecar)) = sidecars.find(|(_, sidecar)| sidecar.crashes > 1)
        {
            self.has_warned = true;
            let message = format!("the sidecar {name} {}", sidecar.last_failure);
            let hint = "its replica serves without it, and `cutover logs` shows its output";
            report(Progress::HostWarning(Failure::new(Code::Degraded, message).hint(hint)));
        }
        let budget = state.goal(release).budget;
        let expected = release.replicas.min(budget.surge + budget.unavailable).max(1);
        let is_new = self.starting || !state.record.is_current(&release.revision);
        if !self.running && is_new && creating == 0 && own.len() >= expected as usize {
            self.running = true;
            report(Progress::Running {
                replicas: own.iter().map(|own| own.name.clone()).collect(),
            });
        }
    }
}

/// Shows the last check of a replica that keeps `wait` waiting. It looks once a second, since the
/// result of a probe that changes nothing wakes nobody.
pub async fn showing_checks<T>(
    service: &Service,
    report: ProgressSink<'_>,
    wait: impl Future<Output = T>,
) -> T {
    let mut wait = pin!(wait);
    let (mut reports, began) = (GateReports::default(), service.now());
    loop {
        if let Ok(value) = timeout(Duration::from_secs(1), &mut wait).await {
            return value;
        }
        let progress = slowest_check(&service.state(), &mut reports, began, service.now());
        if let Some(progress) = progress {
            report(progress);
        }
    }
}

fn slowest_check(
    state: &ServiceState,
    reports: &mut GateReports,
    began: Moment,
    now: Moment,
) -> Option<Progress> {
    let pending = state.rollout.pending().map(|pending| &pending.release);
    let replicas = state.replicas.of_revision(&pending.or(state.record.current())?.revision);
    let unready = replicas.filter_map(|replica| match replica.planned.condition {
        Condition::Starting { since } | Condition::Unready { since } => Some((since, replica)),
        _ => None,
    });
    let (since, replica) = unready.min_by_key(|(since, _)| *since)?;
    let check = replica.history.probe.as_ref().map(|result| match result.hint {
        Some(hint) => format!("{result}; {hint}"),
        None => result.to_string(),
    });
    reports.next(&replica.planned.name, check, now.saturating_sub(since.max(began)), now)
}
