//! Reports the progress of a health gate to the CLI.

use cutover_plan::Condition;
use cutover_protocol::Progress;
use cutover_runtime::ProgressSink;

use crate::state::{Release, ServiceState};

/// Remembers what it has reported, so that each milestone is reported once.
#[derive(Default)]
pub struct GateProgress {
    waiting: bool,
    starting: bool,
    running: bool,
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
