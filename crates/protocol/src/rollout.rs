//! Records the timeline of one rollout on one host, for the dashboard. Agents keep the last few in
//! memory.

use cutover_plan::analysis::{RevisionStats, Verdict};
use cutover_spec::{Revision, TrafficShare};
use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::status::Intent;

/// How many are kept for each service.
pub const KEPT: usize = 5;
const MAX_FRAMES: usize = 240;
const MAX_ASSESSMENTS: usize = 50;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub intent: Intent,
    pub from: Option<Revision>,
    pub to: Option<Revision>,
    pub batch: Option<Batch>,
    pub phase: Phase,
    /// One for each change of the counts, oldest first.
    pub frames: Vec<Frame>,
    pub assessments: Vec<AnalysisReport>,
    /// Why the host rolled it back, with the replica's last log lines.
    pub failure: Option<Failure>,
    /// Why the command failed, where that can come after the commit.
    pub conclusion: Option<Failure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Batch {
    pub number: usize,
    pub of: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The host waits for its batch.
    Waiting,
    Starting,
    /// The new revision has a share of the traffic.
    Trying,
    Swapping,
    /// The outcome is decided, and replicas are still stopping.
    Settling,
    Over,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// In milliseconds since 1970.
    pub at: i64,
    pub old: u32,
    pub new: u32,
    /// The old and new replicas that are serving.
    pub ready: u32,
    /// The new revision's part of the traffic.
    pub share: TrafficShare,
}

/// One step of the canary analysis, over all hosts, as the CLI saw it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct AnalysisReport {
    /// Tells the steps of a command apart, and orders them.
    pub began: jiff::Timestamp,
    pub share: TrafficShare,
    /// None while the step goes on.
    pub verdict: Option<Verdict>,
    pub new: RevisionStats,
    pub old: RevisionStats,
}

/// A fact about the rollout that only the CLI knows.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Annotation {
    /// The batch in which the host gets this revision.
    Turn(Batch, Revision),
    Assessment(AnalysisReport),
    Conclusion(Failure),
}

impl Frame {
    /// A frame in which all serving replicas get equal traffic. `serving` counts the old and the
    /// new ones.
    pub fn now(old: u32, new: u32, serving: (u32, u32)) -> Self {
        let ready = serving.0 + serving.1;
        let share =
            TrafficShare((u32::from(TrafficShare::ALL.0) * serving.1 / ready.max(1)) as u16);
        Self { at: jiff::Timestamp::now().as_millisecond(), old, new, ready, share }
    }
}

impl Rollout {
    pub fn new(intent: Intent, from: Option<Revision>) -> Self {
        let (frames, assessments, phase) = (Vec::new(), Vec::new(), Phase::Waiting);
        Self {
            intent,
            from,
            to: None,
            batch: None,
            phase,
            frames,
            assessments,
            failure: None,
            conclusion: None,
        }
    }

    pub fn is_decided(&self) -> bool {
        self.phase >= Phase::Settling
    }

    /// Records the phase and the frame, and returns whether either has changed.
    pub fn advance(&mut self, phase: Phase, frame: Frame) -> bool {
        let is_same =
            self.frames.last().is_some_and(|last| *last == Frame { at: last.at, ..frame });
        if std::mem::replace(&mut self.phase, phase) == phase && is_same {
            return false;
        }
        if self.frames.len() == MAX_FRAMES {
            self.frames = self.frames.iter().copied().step_by(2).collect();
        }
        self.frames.push(frame);
        true
    }

    pub fn note(&mut self, annotation: Annotation) {
        match annotation {
            Annotation::Turn(batch, to) => (self.batch, self.to) = (Some(batch), Some(to)),
            Annotation::Conclusion(failure) => self.conclusion = Some(failure),
            Annotation::Assessment(assessment) => {
                self.assessments.retain(|earlier| earlier.began != assessment.began);
                self.assessments.push(assessment);
                self.assessments.drain(..self.assessments.len().saturating_sub(MAX_ASSESSMENTS));
            }
        }
    }
}
