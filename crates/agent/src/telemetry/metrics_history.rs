//! Keeps a service's charts and the course of its last rollouts, for `watch` and the dashboard.

use std::collections::VecDeque;
use std::sync::Mutex;

use cutover_plan::{Replica, Stage};
use cutover_protocol::agent::{Annotate, UpdateCursor};
use cutover_protocol::charts::Charts;
use cutover_protocol::rollout::{self, Annotation, Frame, KEPT, Rollout};
use jiff::Timestamp;

use crate::locked;
use crate::state::{PendingRollout, Phase, ServiceState};

#[derive(Default)]
pub struct MetricsHistory {
    charts: Mutex<Charts>,
    /// Oldest first, each with the time of its last change.
    rollouts: Mutex<VecDeque<(Timestamp, Rollout)>>,
}

impl MetricsHistory {
    fn open(&self, state: &ServiceState, pending: &PendingRollout) {
        let (mut rollouts, now) = (locked(&self.rollouts), Timestamp::now());
        match rollouts.back_mut() {
            Some((_, last)) if last.intent == pending.intent => return,
            Some((changed, last)) => (*changed, last.phase) = (now, rollout::Phase::Over),
            None => {}
        }
        if rollouts.len() == KEPT {
            rollouts.pop_front();
        }
        let from = state.record.current().map(|release| release.revision.clone());
        rollouts.push_back((now, Rollout::new(pending.intent.clone(), from)));
    }

    /// Notes where the last rollout stands. With `is_settled`, no replica is left to leave.
    pub fn follow_rollout(&self, state: &ServiceState, is_settled: bool) {
        if let Some(pending) = state.rollout.staged()
            && !pending.changes_nothing(&state.record)
        {
            self.open(state, pending);
        }
        let mut rollouts = locked(&self.rollouts);
        let Some((changed, rollout)) = rollouts.back_mut() else { return };
        let pending = state.rollout.pending().filter(|pending| pending.intent == rollout.intent);
        let mut split = None;
        let phase = match pending.map(|pending| (pending, &pending.phase)) {
            Some((_, Phase::Prepared)) => rollout::Phase::Waiting,
            Some((pending, Phase::Staged { stage, .. })) => {
                rollout.to = Some(pending.release.revision.clone());
                if *stage == Stage::Serving {
                    rollout::Phase::Swapping
                } else {
                    split = pending.split;
                    if split.is_some() { rollout::Phase::Trying } else { rollout::Phase::Starting }
                }
            }
            Some((_, Phase::Failed(failure))) => {
                rollout.failure = Some(failure.clone());
                rollout::Phase::Settling
            }
            None if rollout.phase == rollout::Phase::Over => return,
            None if is_settled => rollout::Phase::Over,
            None => rollout::Phase::Settling,
        };
        let count = |replicas: &mut dyn Iterator<Item = &Replica>| {
            let is_new =
                |replica: &&Replica| rollout.to.is_some() && replica.revision == rollout.to;
            let (new, old): (Vec<_>, Vec<_>) = replicas.partition(is_new);
            (old.len() as u32, new.len() as u32)
        };
        let (old, new) =
            count(&mut state.replicas.planned().filter(|replica| !replica.has_exited()));
        let mut frame = Frame::now(old, new, count(&mut state.replicas.serving()));
        frame.share = split.map_or(frame.share, |split| split.share);
        if rollout.advance(phase, frame) {
            *changed = Timestamp::now();
        }
    }

    pub fn annotate(&self, state: &ServiceState, Annotate { intent, annotation, .. }: Annotate) {
        if let (Some(pending), Annotation::Turn(..)) = (state.rollout.pending(), &annotation) {
            self.open(state, pending);
            self.follow_rollout(state, false);
        }
        let mut rollouts = locked(&self.rollouts);
        if let Some((changed, rollout)) = rollouts.iter_mut().find(|(_, own)| own.intent == intent)
        {
            *changed = Timestamp::now();
            rollout.note(annotation);
        }
    }

    pub fn forget_rollouts(&self) {
        locked(&self.rollouts).clear();
    }

    pub fn add_points(&self, points: Charts, now: i64) {
        locked(&self.charts).extend(points, now);
    }

    pub fn since(&self, after: &UpdateCursor) -> (Charts, Vec<Rollout>) {
        let rollouts = locked(&self.rollouts);
        let changed = rollouts.iter().filter(|(changed, _)| *changed >= after.time);
        (
            locked(&self.charts).after(after.charted),
            changed.map(|(_, rollout)| rollout.clone()).collect(),
        )
    }
}
