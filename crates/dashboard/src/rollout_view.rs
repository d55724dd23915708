//! Merges what each host reports of one change of one service.

use std::collections::{BTreeMap, BTreeSet};

use cutover_backend::HistoryRecord;
use cutover_protocol::Failure;
use cutover_protocol::rollout::{AnalysisReport, Batch, Frame, Rollout};
use cutover_protocol::status::{Action, Intent, Outcome};
use cutover_spec::{Host, Revision, ServiceName};
use jiff::Timestamp;

use crate::FleetState;

pub struct RolloutView<'a> {
    pub intent: Intent,
    /// `None` if a host became unreachable in the middle of it.
    pub outcome: Option<Outcome>,
    pub from: Option<Revision>,
    pub to: Option<Revision>,
    /// One for each distinct outcome.
    pub records: Vec<HistoryRecord>,
    /// Empty where no host still remembers it.
    pub parts: Vec<HostRollout<'a>>,
}

pub struct HostRollout<'a> {
    pub host: &'a Host,
    pub rollout: &'a Rollout,
    pub is_stale: bool,
}

/// The fleet's counts at one moment, in seconds.
pub struct Totals {
    pub at: f64,
    pub old: u32,
    pub new: u32,
    pub ready: u32,
    /// In percent, assuming that all hosts get equally many requests.
    pub share: f64,
}

impl<'a> RolloutView<'a> {
    /// When each change began, oldest first.
    pub fn times(fleet: &FleetState, service: &ServiceName) -> Vec<Timestamp> {
        let history = fleet.history(|name, _| name == service);
        let mut times: Vec<_> = history.iter().map(|record| record.entry.intent.time).collect();
        // A change in progress may be reported before any history has it.
        let mut recorded: Vec<_> =
            fleet.rollouts(service).map(|(_, rollout, _)| rollout.intent.position()).collect();
        recorded.sort();
        times.extend(recorded.iter().map(|position| position.time));
        let mut seen = BTreeSet::new();
        times.retain(|time| seen.insert(*time));
        times
    }

    pub fn last(fleet: &'a FleetState, service: &'a ServiceName) -> Option<Self> {
        Self::at(fleet, service, *Self::times(fleet, service).last()?)
    }

    /// The last change, or the failed one before it if the last only rolled back its batches.
    pub fn last_significant(fleet: &'a FleetState, service: &'a ServiceName) -> Option<Self> {
        let times = Self::times(fleet, service);
        let mut journeys = times.iter().rev().filter_map(|time| Self::at(fleet, service, *time));
        let last = journeys.next()?;
        let is_undone = |before: &Self| {
            (last.intent.action, last.outcome) == (Action::Rollback, Some(Outcome::Succeeded))
                && before.outcome == Some(Outcome::Failed)
                && before.records.iter().any(|record| record.entry.outcome == Outcome::Succeeded)
        };
        Some(journeys.next().filter(is_undone).unwrap_or(last))
    }

    pub fn at(fleet: &'a FleetState, service: &'a ServiceName, time: Timestamp) -> Option<Self> {
        let records = fleet.history(|name, entry| name == service && entry.intent.time == time);
        let own = fleet.rollouts(service).filter(|(_, rollout, _)| rollout.intent.time == time);
        let parts: Vec<_> =
            own.map(|(host, rollout, is_stale)| HostRollout { host, rollout, is_stale }).collect();
        let (entries, rollouts) = (
            || records.iter().map(|record| &record.entry),
            || parts.iter().map(|part| part.rollout),
        );
        let recorded = records.first().map(|record| &record.entry.intent);
        let intent = recorded.or(parts.first().map(|part| &part.rollout.intent))?;
        let host_statuses = fleet.host_statuses_of(service);

        // An agent that restarts never closes its change, but its lock is gone.
        let is_last = Self::times(fleet, service).last() == Some(&time);
        let mut locked = host_statuses
            .iter()
            .filter(|own| is_last && !own.is_stale && own.status.locked_by.is_some());
        let running = || records.iter().filter(|record| record.entry.outcome == Outcome::Running);
        let is_open = |host: &Host| {
            parts.iter().any(|part| part.host == host && !part.rollout.is_decided())
                || running().any(|record| record.hosts.contains(host))
        };
        let has_failed = rollouts().any(|rollout| rollout.conclusion.is_some());
        let is_running =
            !has_failed && locked.any(|own| is_open(own.host) || own.status.is_unfinished);
        let has = |outcome| entries().any(|entry| entry.outcome == outcome);
        let is_unrecorded =
            parts.iter().any(|part| records.iter().all(|record| !record.hosts.contains(part.host)));
        let outcome = match () {
            () if is_running => Some(Outcome::Running),
            () if has_failed || has(Outcome::Failed) => Some(Outcome::Failed),
            () if has(Outcome::Interrupted) => Some(Outcome::Interrupted),
            () if fleet.hosts.iter().any(|host| !fleet.answers(host) && is_open(host)) => None,
            // Its outcome has not arrived yet.
            () if has(Outcome::Running) => Some(Outcome::Running),
            () if is_unrecorded => Some(Outcome::Interrupted),
            () if has(Outcome::Held) => Some(Outcome::Held),
            () => Some(Outcome::Succeeded),
        };
        let shown = |revision| if service.is_accessory() { None } else { revision };
        let to = entries().find_map(|entry| entry.revision.clone());
        Some(Self {
            intent: intent.clone(),
            outcome,
            from: shown(rollouts().find_map(|rollout| rollout.from.clone())),
            to: shown(to.or_else(|| rollouts().find_map(|rollout| rollout.to.clone()))),
            records,
            parts,
        })
    }

    /// Such as `deploy of v2`.
    pub fn title(&self) -> String {
        let (action, replicas) =
            (self.intent.action, self.records.first().map(|record| record.entry.replicas));
        match (&self.to, replicas) {
            (_, Some(replicas)) if action == Action::Scale && self.records[0].hosts.len() == 1 => {
                format!("scale to {replicas}")
            }
            (Some(to), _) if action == Action::Rollback => format!("rollback to {to}"),
            (Some(to), _) => format!("{action} of {to}"),
            (None, _) => action.to_string(),
        }
    }

    /// A host's own failure, which has the replica's last log lines, or else the command's.
    pub fn failure(&self) -> Option<(Option<&'a Host>, &'a Failure)> {
        let failed = self.parts.iter().find(|part| part.rollout.failure.is_some());
        match failed {
            Some(part) => Some((Some(part.host), part.rollout.failure.as_ref()?)),
            None => {
                Some((None, self.parts.iter().find_map(|part| part.rollout.conclusion.as_ref())?))
            }
        }
    }

    pub fn reason(&self) -> Option<&str> {
        let recorded = || self.records.iter().find_map(|record| record.entry.reason.as_deref());
        self.failure().map(|(_, failure)| &*failure.message).or_else(recorded)
    }

    /// The number of the current batch, and how many there are.
    pub fn batch(&self) -> Option<(usize, usize)> {
        let open = self.parts.iter().filter(|part| !part.rollout.is_decided());
        let batch = open.filter_map(|part| part.rollout.batch).min()?;
        (batch.of > 1).then_some((batch.number, batch.of))
    }

    /// Oldest first. Each host has a copy of each step, and an unreachable one may be out of date.
    pub fn assessments(&self) -> Vec<(Option<Batch>, &'a AnalysisReport)> {
        let mut all = Vec::new();
        for HostRollout { rollout, .. } in &self.parts {
            all.extend(rollout.assessments.iter().map(|step| (rollout.batch, step)));
        }
        all.sort_by_key(|(_, step)| {
            (step.began, step.verdict.is_none(), std::cmp::Reverse(step.new.requests))
        });
        all.dedup_by_key(|(_, step)| step.began);
        all
    }

    /// Before its first frame, a host counts with that frame's numbers.
    pub fn totals(&self) -> Vec<Totals> {
        let (mut now, mut frames) = (BTreeMap::new(), Vec::new());
        for (host, HostRollout { rollout, .. }) in self.parts.iter().enumerate() {
            now.extend(rollout.frames.first().map(|first| (host, *first)));
            frames.extend(rollout.frames.iter().map(|frame| (host, *frame)));
        }
        frames.sort_by_key(|(_, frame)| frame.at);
        let add = |(host, frame): (usize, Frame)| {
            now.insert(host, frame);
            let sum = |count: fn(&Frame) -> u32| now.values().map(count).sum::<u32>();
            let serving = sum(|frame| u32::from(frame.ready > 0 || frame.share.0 > 0)).max(1);
            Totals {
                at: frame.at as f64 / 1000.0,
                old: sum(|frame| frame.old),
                new: sum(|frame| frame.new),
                ready: sum(|frame| frame.ready),
                share: f64::from(sum(|frame| frame.share.0.into())) / 100.0 / f64::from(serving),
            }
        };
        frames.into_iter().map(add).collect()
    }
}
