//! Formats the host table, the hooks and the pending undos of a rollout.

use std::time::Duration;

use cutover_fleet::{EventSource, ExceededLimit, HookEvent, HostFailure, HostReport, Partial};
use cutover_protocol::hooks::PendingUndo;
use cutover_spec::Host;

use super::{table, time, word};

pub fn host_table(report: &[HostReport]) -> Vec<String> {
    let row = |HostReport { host, revision, outcome, seconds }: &HostReport| {
        [
            host.to_string(),
            revision.as_ref().map_or("-".to_owned(), ToString::to_string),
            word(outcome).replace('_', " "),
            seconds.map_or("-".to_owned(), |seconds| time(Duration::from_secs_f64(seconds))),
        ]
    };
    match report {
        [] => Vec::new(),
        _ => table(["HOST", "REVISION", "OUTCOME", "TIME"], report.iter().map(row)),
    }
}

pub fn step(place: &EventSource, delegate: Option<&Host>, step: &str, news: &HookEvent) -> String {
    let delegate = delegate.map(|delegate| format!(" -> {delegate}")).unwrap_or_default();
    let member = place.member.as_ref().map(|member| format!(" {member}:")).unwrap_or_default();
    let news = match news {
        HookEvent::Began => "started".to_owned(),
        HookEvent::Attached => "still running from an earlier command; attached".to_owned(),
        HookEvent::Said(line) => {
            format!("| {}", super::printable(line))
        }
        HookEvent::Retrying { why } => format!("{why}; trying again"),
        HookEvent::Done => "ok".to_owned(),
        HookEvent::DoneEarlier(time) => {
            format!("not run again: it ran for this revision at {time:.0}")
        }
        HookEvent::Skipped => "skipped".to_owned(),
        HookEvent::Postponed => "not run, since a host has failed; a rerun will".to_owned(),
        HookEvent::LastServer => {
            "skipped: it is the last server that serves, so it rolls in place".to_owned()
        }
        HookEvent::Undone => "undo ok".to_owned(),
        HookEvent::FoundDisabled => "skipped: it is disabled already, and stays so".to_owned(),
        HookEvent::Failing(wait) => format!("failing; waiting {}", time(*wait)),
        HookEvent::Passing(wait) => format!("passing again; waiting {}", time(*wait)),
    };
    format!("[{}{delegate}]{member} {step}: {news}", place.host)
}

pub fn excess(excess: &ExceededLimit) -> String {
    match excess {
        ExceededLimit::Fatal => "a host failed, and `any_errors_fatal` is set".to_owned(),
        ExceededLimit::InBatch { failed, of, percentage } => format!(
            "{failed} of the {of} host(s) of a batch failed, and `max_fail_percentage` is {percentage}"
        ),
        ExceededLimit::InFleet { failed, limit } => {
            format!("{failed} host(s) failed, and `max_fail_hosts` is {limit}")
        }
    }
}

/// Each undo that has not run, and each host that could not be asked for its own.
pub fn still_out(Partial { answers, failures }: &Partial<(Host, PendingUndo)>) -> Vec<String> {
    let unknown = failures.iter().map(|HostFailure { host, failure }| {
        format!("it is not known whether {host} has an undo to run: {failure}")
    });
    answers.iter().map(|(on, undo)| owed(on, undo)).chain(unknown).collect()
}

/// An undo that has not run, on the host that is to run it.
pub fn owed(
    on: &Host,
    PendingUndo { service, host, step, since, is_attended, failure }: &PendingUndo,
) -> String {
    let subject = host.as_ref().map_or(service.to_string(), |host| format!("{host} of {service}"));
    let state = match failure {
        None if *is_attended => "is waiting for the turn to end".to_owned(),
        Some(failure) => format!("failed ({failure}); the next deploy tries it again"),
        None => "never ran; the next deploy runs it".to_owned(),
    };
    format!("{subject} is still out, since {since:.0}: the undo of `{step}` on {on} {state}")
}
