//! The progress of a gate, as the CLI hears it.

use cutover_plan::{Condition, Wait};
use cutover_protocol::Progress;
use cutover_runtime::ProgressSink;
use cutover_spec::ReplicaName;

use super::ledger::Release;
use super::picture::Picture;
use super::tracked::Tracked;

pub fn names(replicas: &[&Tracked]) -> Vec<ReplicaName> {
    replicas.iter().map(|tracked| tracked.planned.name.clone()).collect()
}

/// Tells each turn of a gate once.
#[derive(Default)]
pub struct Narrator {
    told_waiting: bool,
    told_starting: bool,
    told_running: bool,
}

impl Narrator {
    pub fn tell(&mut self, picture: &Picture, release: &Release, report: ProgressSink<'_>) {
        let is_blocked = picture.waits.iter().any(|wait| matches!(wait, Wait::Room { .. }));
        let leaving = names(&picture.leaving());
        if is_blocked && !leaving.is_empty() && !std::mem::replace(&mut self.told_waiting, true) {
            report(Progress::WaitingForRoom { leaving });
        }
        let mut own: Vec<_> = picture
            .replicas
            .values()
            .filter(|it| it.planned.belongs_to(&release.revision))
            .collect();
        own.sort_by_key(|tracked| tracked.planned.index);
        let creating =
            own.iter().filter(|it| it.planned.condition == Condition::Creating).count() as u32;
        if creating > 0 && !std::mem::replace(&mut self.told_starting, true) {
            report(Progress::Starting { count: creating });
        }
        let budget = picture.goal(release).budget;
        let is_new = self.told_starting
            || picture.ledger.current().is_none_or(|it| it.revision != release.revision);
        let all_run = creating == 0
            && !own.is_empty()
            && (own.len() >= release.replicas as usize
                || own.len() as u32 >= budget.surge + budget.unavailable);
        if is_new && all_run && !std::mem::replace(&mut self.told_running, true) {
            report(Progress::Running { replicas: names(&own) });
        }
    }
}
