//! What is kept for those who watch: the service's charts, and how its last changes went.

use std::collections::VecDeque;

use cutover_plan::Stage;
use cutover_protocol::agent::{Annotate, UpdateCursor};
use cutover_protocol::charts::Charts;
use cutover_protocol::rollout::{self, Annotation, Frame, KEPT, Rollout};
use jiff::Timestamp;

use super::Service;
use super::attempt::{Attempt, Phase};
use super::picture::Picture;
use super::tracked::Tracked;
use crate::locked;

#[derive(Default)]
pub struct Chronicle {
    charts: Charts,
    /// Oldest first, each with the time of its last change.
    rollouts: VecDeque<(Timestamp, Rollout)>,
}

impl Chronicle {
    fn has(&self, attempt: &Attempt) -> bool {
        self.rollouts.back().is_some_and(|(_, last)| last.intent == attempt.intent)
    }

    fn open(&mut self, picture: &Picture, attempt: &Attempt) {
        if self.has(attempt) {
            return;
        }
        let now = Timestamp::now();
        if let Some((changed, last)) = self.rollouts.back_mut() {
            (*changed, last.phase) = (now, rollout::Phase::Over);
        }
        let from = picture.ledger.current().map(|release| release.revision.clone());
        self.rollouts.push_back((now, Rollout::new(attempt.intent.clone(), from)));
        self.rollouts.drain(..self.rollouts.len().saturating_sub(KEPT));
    }

    fn follow(&mut self, picture: &Picture) {
        let Some((changed, rollout)) = self.rollouts.back_mut() else { return };
        let attempt = picture.attempt.as_ref().filter(|it| it.intent == rollout.intent);
        if attempt.is_none() && rollout.phase == rollout::Phase::Over {
            return;
        }
        let mut split = None;
        let phase = match attempt.map(|it| (it, &it.phase)) {
            Some((_, Phase::Prepared)) => rollout::Phase::Waiting,
            Some((attempt, Phase::Staged { stage, .. })) => {
                rollout.to = Some(attempt.release.revision.clone());
                split = attempt.split.filter(|_| *stage == Stage::Gating);
                match stage {
                    Stage::Serving => rollout::Phase::Swapping,
                    Stage::Gating if split.is_some() => rollout::Phase::Trying,
                    Stage::Gating => rollout::Phase::Starting,
                }
            }
            Some((_, Phase::Failed(failure))) => {
                rollout.failure = Some(failure.clone());
                rollout::Phase::Settling
            }
            None if picture.is_planned && picture.leaving().is_empty() => rollout::Phase::Over,
            None => rollout::Phase::Settling,
        };
        let is_new = |it: &&Tracked| rollout.to.is_some() && it.planned.revision == rollout.to;
        let (new, old): (Vec<_>, Vec<_>) =
            picture.replicas.values().filter(|it| !it.planned.has_exited()).partition(is_new);
        let (serving, new_serving) =
            (picture.serving().count(), picture.serving().filter(is_new).count());
        let serving = ((serving - new_serving) as u32, new_serving as u32);
        let frame = Frame::now(old.len() as u32, new.len() as u32, serving);
        if rollout
            .advance(phase, Frame { share: split.map_or(frame.share, |it| it.share), ..frame })
        {
            *changed = Timestamp::now();
        }
    }
}

impl Service {
    /// Notes where the change stands, if there is one.
    pub(super) fn narrate(&self, picture: &Picture) {
        let mut chronicle = locked(&self.chronicle);
        if let Some(attempt) = picture.attempt.as_ref().filter(|it| !chronicle.has(it))
            && picture.is_staged()
            && !attempt.changes_nothing(&picture.ledger)
        {
            chronicle.open(picture, attempt);
        }
        chronicle.follow(picture);
    }

    pub fn annotate(&self, Annotate { intent, remark, .. }: Annotate) {
        let (picture, mut chronicle) = (self.look(), locked(&self.chronicle));
        if let (Some(attempt), Annotation::Turn(..)) = (&picture.attempt, &remark) {
            chronicle.open(&picture, attempt);
            chronicle.follow(&picture);
        }
        if let Some((changed, rollout)) =
            chronicle.rollouts.iter_mut().find(|it| it.1.intent == intent)
        {
            *changed = Timestamp::now();
            rollout.note(remark);
        }
    }

    pub(super) fn forget_rollouts(&self) {
        locked(&self.chronicle).rollouts.clear();
    }

    pub fn chart(&self, points: Charts, now: i64) {
        locked(&self.chronicle).charts.extend(points, now);
    }

    pub fn recall(&self, after: &UpdateCursor) -> (Charts, Vec<Rollout>) {
        let chronicle = locked(&self.chronicle);
        let changed = chronicle.rollouts.iter().filter(|(changed, _)| *changed >= after.time);
        (chronicle.charts.after(after.charted), changed.map(|(_, it)| it.clone()).collect())
    }
}
