//! Finds the command and the events that came before a finding, and a change that was undone.

use std::ops::RangeInclusive;

use cutover_backend::{HistoryRecord, OnHost};
use cutover_protocol::problem::ProblemKind;
use cutover_protocol::status::{Action, Event, Outcome};
use jiff::{SignedDuration, Timestamp};

use super::diagnosis::Facts;
use super::finding::{Finding, Kind};

/// The history has the time at which a command began, so this leaves room for a build and a rollout.
const JUST_BEFORE: SignedDuration = SignedDuration::from_mins(30);
/// For how long a change that failed is told of.
const RECENT: SignedDuration = SignedDuration::from_hours(24);
const EVENTS_BEFORE: SignedDuration = SignedDuration::from_mins(5);
/// An event of the whole host says less about one service, so it must be closer.
const HOST_EVENTS_BEFORE: SignedDuration = SignedDuration::from_mins(1);
const EVENTS_AFTER: SignedDuration = SignedDuration::from_secs(5);
const MAX_EVENTS: usize = 2;
/// The kinds of events that nobody asked for, on hosts and on Kubernetes. So are all `failed…`.
const UNASKED: [&str; 9] =
    ["oom", "exited", "lost", "unready", "agent", "proxy", "cluster", "unhealthy", "evicted"];

pub struct Change {
    pub record: HistoryRecord,
    /// Otherwise it is only the service's last change.
    pub is_just_before: bool,
}

pub fn earlier(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_sub(by).unwrap_or(Timestamp::MIN)
}

/// Whether it brought a revision that a rollback would take back.
pub fn is_release(record: &HistoryRecord) -> bool {
    matches!(record.entry.intent.action, Action::Deploy | Action::Promote)
}

/// The commands that succeeded and changed what runs, oldest first. An `abort` ends only a run or a hold.
fn effective(facts: &Facts) -> Vec<&HistoryRecord> {
    let mut all: Vec<&HistoryRecord> = Vec::new();
    for record in facts.history.iter().flatten() {
        let entry = &record.entry;
        if entry.outcome != Outcome::Succeeded || entry.intent.action == Action::Abort {
            continue;
        }
        let last = all.iter().rfind(|last| last.service == record.service);
        let is_repeat = last.is_some_and(|last| {
            (&last.entry.revision, last.entry.replicas) == (&entry.revision, entry.replicas)
                && last.entry.intent.action != Action::Stop
        });
        if !(is_release(record) && is_repeat && entry.changes.is_empty()) {
            all.push(record);
        }
    }
    all
}

/// The owner's own change goes before that of a member that it needs, and any other before a `scale`.
pub fn before(finding: &Finding, facts: &Facts) -> Option<Change> {
    let change =
        |record: &HistoryRecord, is_just_before| Change { record: record.clone(), is_just_before };
    let is_own = |record: &HistoryRecord| finding.owner.as_ref() == Some(&record.service);
    let Kind::Problem(kind) = finding.kind else {
        // A command that did not end well is what leaves these behind.
        let mut history = facts.history.iter().flatten();
        let last = history.rfind(|record| {
            is_own(record) && !record.entry.only_ended_a_run() && !record.entry.was_skipped()
        });
        return last.map(|record| change(record, false));
    };
    let is_related = |record: &HistoryRecord| match &finding.owner {
        Some(owner) => is_own(record) || facts.needs(owner, &record.service),
        None => kind == ProblemKind::Disk && finding.services.contains(&record.service),
    };
    let (onset, effective) = (finding.since.unwrap_or(facts.now), effective(facts));
    let window = earlier(onset, JUST_BEFORE)..=onset;
    let near = effective.iter().filter(|record| window.contains(&record.entry.intent.time));
    let likeliest = near
        .filter(|record| is_related(record))
        .max_by_key(|record| (is_own(record), record.entry.intent.action != Action::Scale));
    match likeliest {
        Some(record) => Some(change(record, true)),
        None => effective.iter().rfind(|record| is_own(record)).map(|record| change(record, false)),
    }
}

/// The latest recent change that failed, that is live nowhere, and that no release has followed.
pub fn undone(facts: &Facts) -> Option<&HistoryRecord> {
    let history = facts.history.as_deref()?;
    let mut failed: Vec<&HistoryRecord> = Vec::new();
    for (index, record) in history.iter().enumerate() {
        let HistoryRecord { service, entry, .. } = record;
        let is_mended = |later: &HistoryRecord| {
            later.service == *service
                && later.entry.intent != entry.intent
                && is_release(later)
                && later.entry.outcome == Outcome::Succeeded
        };
        if entry.outcome == Outcome::Failed
            && !entry.was_skipped()
            && entry.revision.is_some()
            && facts.now.duration_since(entry.intent.time) < RECENT
            && (entry.replaced_nothing()
                || facts.statuses_of(service).all(|status| status.revision != entry.revision))
            && !history[index..].iter().any(is_mended)
        {
            failed.push(record);
        }
    }
    // Each member of a group has an entry of the command, whose reason may name the one that failed.
    let last = *failed.last()?;
    let reason = last.entry.reason.as_deref().unwrap_or_default();
    failed.retain(|record| record.entry.intent.time == last.entry.intent.time);
    let named = failed.into_iter().rfind(|record| reason.contains(&record.service.to_string()));
    Some(named.unwrap_or(last))
}

/// The time in which an event may have led to the finding. What came before its change has not.
pub fn event_window(finding: &Finding, now: Timestamp) -> RangeInclusive<Timestamp> {
    let onset = finding.since.unwrap_or(now);
    let change = finding.change.as_ref().filter(|change| change.is_just_before);
    let changed = change.map_or(Timestamp::MIN, |change| change.record.entry.intent.time);
    earlier(onset, EVENTS_BEFORE).max(changed)..=onset.checked_add(EVENTS_AFTER).unwrap_or(onset)
}

/// The last few that nobody asked for, each of another kind, oldest first.
pub fn events_before(
    finding: &Finding,
    events: &[OnHost<Event>],
    now: Timestamp,
) -> Vec<OnHost<Event>> {
    let (window, mut chosen) = (event_window(finding, now), Vec::<OnHost<Event>>::new());
    for own @ OnHost { value: event, .. } in events.iter().rev() {
        let is_unasked = UNASKED.contains(&event.kind.as_str()) || event.kind.starts_with("failed");
        let is_related = (event.service.is_none() || event.service == finding.owner)
            && event.replica.as_ref().is_none_or(|replica| finding.replicas.contains(replica));
        let is_told = (event.kind == "exited" && finding.evidence.exit.is_some())
            || chosen.iter().any(|later| later.value.kind == event.kind);
        let is_close = event.service.is_some()
            || event.time >= earlier(finding.since.unwrap_or(now), HOST_EVENTS_BEFORE);
        if window.contains(&event.time) && is_close && is_unasked && is_related && !is_told {
            chosen.push(own.clone());
        }
    }
    chosen.truncate(MAX_EVENTS);
    chosen.reverse();
    chosen
}
