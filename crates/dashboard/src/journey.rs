//! One command's change of one service, put together from what each host knows of it.

use std::collections::{BTreeMap, BTreeSet};

use cutover_backend::HistoryRecord;
use cutover_protocol::Failure;
use cutover_protocol::report::{Action, Intent, Outcome};
use cutover_protocol::rollout::{AnalysisReport, Batch, Frame, Rollout};
use cutover_spec::{Host, Revision, ServiceName};
use jiff::Timestamp;

use crate::Board;

pub struct Journey<'a> {
    pub intent: Intent,
    /// None where a host was lost in the middle of it.
    pub outcome: Option<Outcome>,
    pub from: Option<Revision>,
    pub to: Option<Revision>,
    /// One for each way in which it ended.
    pub records: Vec<HistoryRecord>,
    /// Empty where no host still remembers it.
    pub parts: Vec<Part<'a>>,
}

pub struct Part<'a> {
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
    /// In percent, with each host taken to get as many requests as the others.
    pub share: f64,
}

impl<'a> Journey<'a> {
    /// When each began, oldest first.
    pub fn times(board: &Board, service: &ServiceName) -> Vec<Timestamp> {
        let history = board.history(|name, _| name == service);
        let mut times: Vec<_> = history.iter().map(|record| record.entry.intent.time).collect();
        // A change that is under way may be recorded before any history has it.
        let mut recorded: Vec<_> =
            board.rollouts(service).map(|(_, rollout, _)| rollout.intent.position()).collect();
        recorded.sort();
        times.extend(recorded.iter().map(|position| position.time));
        let mut seen = BTreeSet::new();
        times.retain(|time| seen.insert(*time));
        times
    }

    pub fn last(board: &'a Board, service: &'a ServiceName) -> Option<Self> {
        Self::at(board, service, *Self::times(board, service).last()?)
    }

    /// The last, or the one before where the last only took back the batches that it had finished.
    pub fn last_of_note(board: &'a Board, service: &'a ServiceName) -> Option<Self> {
        let times = Self::times(board, service);
        let mut journeys = times.iter().rev().filter_map(|time| Self::at(board, service, *time));
        let last = journeys.next()?;
        let is_undone = |before: &Self| {
            (last.intent.action, last.outcome) == (Action::Rollback, Some(Outcome::Succeeded))
                && before.outcome == Some(Outcome::Failed)
                && before.records.iter().any(|it| it.entry.outcome == Outcome::Succeeded)
        };
        Some(journeys.next().filter(is_undone).unwrap_or(last))
    }

    pub fn at(board: &'a Board, service: &'a ServiceName, time: Timestamp) -> Option<Self> {
        let records = board.history(|name, entry| name == service && entry.intent.time == time);
        let own = board.rollouts(service).filter(|(_, rollout, _)| rollout.intent.time == time);
        let parts: Vec<_> =
            own.map(|(host, rollout, is_stale)| Part { host, rollout, is_stale }).collect();
        let (entries, rollouts) =
            (|| records.iter().map(|it| &it.entry), || parts.iter().map(|it| it.rollout));
        let intent =
            entries().map(|it| &it.intent).chain(rollouts().map(|it| &it.intent)).next()?;
        let presences = board.presences_of(service);

        // An agent that has restarted never ends what it was doing, but no lock outlives it.
        let is_last = Self::times(board, service).last() == Some(&time);
        let mut locked =
            presences.iter().filter(|it| is_last && !it.is_stale && it.status.locked_by.is_some());
        let is_open = |host: &Host| {
            parts.iter().any(|it| it.host == host && !it.rollout.is_decided())
                || records
                    .iter()
                    .any(|it| it.entry.outcome == Outcome::Running && it.hosts.contains(host))
        };
        let has_failed = rollouts().any(|it| it.conclusion.is_some());
        let goes_on = !has_failed && locked.any(|it| is_open(it.host) || it.status.is_unfinished);
        let has = |outcome| entries().any(|entry| entry.outcome == outcome);
        let is_left =
            parts.iter().any(|part| records.iter().all(|it| !it.hosts.contains(part.host)));
        let outcome = match () {
            () if goes_on => Some(Outcome::Running),
            () if has_failed || has(Outcome::Failed) => Some(Outcome::Failed),
            () if has(Outcome::Interrupted) => Some(Outcome::Interrupted),
            () if board.hosts.iter().any(|host| !board.answers(host) && is_open(host)) => None,
            // Its end has not come in yet.
            () if has(Outcome::Running) => Some(Outcome::Running),
            () if is_left => Some(Outcome::Interrupted),
            () if has(Outcome::Held) => Some(Outcome::Held),
            () => Some(Outcome::Succeeded),
        };
        let shown = |revision: Option<Revision>| revision.filter(|_| !service.is_accessory());
        let to = entries().find_map(|it| it.revision.clone());
        Some(Self {
            intent: intent.clone(),
            outcome,
            from: shown(rollouts().find_map(|it| it.from.clone())),
            to: shown(to.or_else(|| rollouts().find_map(|it| it.to.clone()))),
            records,
            parts,
        })
    }

    /// Such as `deploy of v2`.
    pub fn title(&self) -> String {
        let (action, replicas) =
            (self.intent.action, self.records.first().map(|it| it.entry.replicas));
        match (&self.to, replicas) {
            (_, Some(replicas)) if action == Action::Scale && self.records[0].hosts.len() == 1 => {
                format!("scale to {replicas}")
            }
            (Some(to), _) if action == Action::Rollback => format!("rollback to {to}"),
            (Some(to), _) => format!("{action} of {to}"),
            (None, _) => action.to_string(),
        }
    }

    /// A host's own, which has the replica's last lines; or else the command's.
    pub fn failure(&self) -> Option<(Option<&'a Host>, &'a Failure)> {
        let own =
            self.parts.iter().find_map(|it| Some((Some(it.host), it.rollout.failure.as_ref()?)));
        own.or_else(|| {
            self.parts.iter().find_map(|it| Some((None, it.rollout.conclusion.as_ref()?)))
        })
    }

    pub fn reason(&self) -> Option<&str> {
        let recorded = || self.records.iter().find_map(|it| it.entry.reason.as_deref());
        self.failure().map(|(_, failure)| &*failure.message).or_else(recorded)
    }

    /// The number of the batch that is at work, and of all.
    pub fn batch(&self) -> Option<(usize, usize)> {
        let open = self.parts.iter().filter(|it| !it.rollout.is_decided());
        let batch = open.filter_map(|it| it.rollout.batch).min()?;
        (batch.of > 1).then_some((batch.number, batch.of))
    }

    /// Oldest first. Every host of a step has its figures, and a lost one may lack the last.
    pub fn assessments(&self) -> Vec<(Option<Batch>, &'a AnalysisReport)> {
        let of = |part: &Part<'a>| {
            part.rollout.assessments.iter().map(|it| (part.rollout.batch, it)).collect::<Vec<_>>()
        };
        let mut all: Vec<_> = self.parts.iter().flat_map(of).collect();
        all.sort_by_key(|(_, it)| {
            (it.began, it.verdict.is_none(), std::cmp::Reverse(it.new.requests))
        });
        all.dedup_by_key(|(_, it)| it.began);
        all
    }

    /// Until a host's first frame, it counts as it was then.
    pub fn totals(&self) -> Vec<Totals> {
        let all: Vec<_> = self.parts.iter().map(|it| &it.rollout.frames).collect();
        let mut now: BTreeMap<usize, Frame> =
            all.iter().enumerate().filter_map(|(at, it)| Some((at, *it.first()?))).collect();
        let each =
            all.iter().enumerate().flat_map(|(at, it)| it.iter().map(move |frame| (at, *frame)));
        let mut frames: Vec<_> = each.collect();
        frames.sort_by_key(|(_, frame)| frame.at);
        let add = |(host, frame): (usize, Frame)| {
            now.insert(host, frame);
            let sum = |count: fn(&Frame) -> u32| now.values().map(count).sum::<u32>();
            let serving = sum(|it| u32::from(it.ready > 0 || it.share.0 > 0)).max(1);
            Totals {
                at: frame.at as f64 / 1000.0,
                old: sum(|it| it.old),
                new: sum(|it| it.new),
                ready: sum(|it| it.ready),
                share: f64::from(sum(|it| it.share.0.into())) / 100.0 / f64::from(serving),
            }
        };
        frames.into_iter().map(add).collect()
    }
}
