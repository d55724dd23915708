//! Words a diagnosis as one screen of text, and as JSON.

use cutover_backend::{HistoryRecord, OnHost};
use cutover_protocol::problem::AbnormalExit;
use cutover_protocol::status::{HistoryEntry, Outcome};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::changes::Change;
use super::diagnosis::{Diagnosis, Undone};
use super::finding::{Finding, some_of};
use super::log_lines::Excerpt;
use crate::output::{Report, age, json, word};

/// The text counts the others.
pub const MAX_FINDINGS: usize = 5;
const MAX_DETAILS: usize = 3;
/// In characters. A log in JSON has a whole traceback on one line.
const MAX_WIDTH: usize = 240;

/// `command` is that of the diagnosis' remedy.
pub fn new(diagnosis: &Diagnosis, command: Option<&str>) -> Report {
    let mut lines: Vec<_> = text(diagnosis).iter().map(|line| clipped(printable(line))).collect();
    let mut data = json!({
        "findings": diagnosis.findings.iter().map(finding_json).collect::<Vec<_>>(),
        "undone": diagnosis.undone.as_ref().map(undone_json),
        "notes": diagnosis.notes,
        "try": null,
    });
    make_printable(&mut data);
    if let Some((remedy, command)) = diagnosis.remedy.as_ref().zip(command) {
        lines.extend([
            String::new(),
            format!("to {}, try:", remedy.purpose),
            format!("  {command}"),
        ]);
        data["try"] = json!({"command": command, "purpose": remedy.purpose});
    }
    Report::new(data, lines)
}

/// Without colours, and without any character that moves the cursor or reorders the text.
pub fn printable(text: &str) -> String {
    crate::output::printable(text).replace('\t', "    ").trim_end().to_owned()
}

fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}

/// An error's reason is often at its end, so the middle goes.
fn clipped(line: String) -> String {
    let (length, half) = (line.chars().count(), MAX_WIDTH / 2);
    if length <= MAX_WIDTH {
        return line;
    }
    line.chars().take(half).chain(['…']).chain(line.chars().skip(length + 1 - half)).collect()
}

fn text(
    Diagnosis { findings, undone, notes, services, host_count, .. }: &Diagnosis,
) -> Vec<String> {
    let Some((first, others)) = findings.split_first() else {
        let services = some_of(&Vec::from_iter(services));
        let mut lines = vec![format!("nothing is wrong with {services} on {host_count} host(s)")];
        lines.extend(notes.iter().cloned());
        lines.extend(undone.iter().flat_map(|undone| undone_lines(undone, true)));
        return lines;
    };
    let mut lines = vec![first.message.clone()];
    lines.extend(indented(in_full(first)));
    let mut more = Vec::new();
    for other in others.iter().take(MAX_FINDINGS - 1) {
        more.extend(in_short(other));
    }
    if findings.len() > MAX_FINDINGS {
        more.push(format!("and {} more, which `--json` lists", findings.len() - MAX_FINDINGS));
    }
    more.extend((!notes.is_empty()).then(|| notes.join("; ")));
    // There is room for the lines of one log.
    more.extend(undone.iter().flat_map(|undone| undone_lines(undone, first.log.is_none())));
    if !more.is_empty() {
        lines.extend([String::new(), "also:".to_owned()]);
        lines.extend(indented(more));
    }
    lines
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

fn when(time: Timestamp) -> String {
    format!("{time:.0} ({} ago)", age(time))
}

fn in_full(finding: &Finding) -> Vec<String> {
    let Finding { since, evidence, change, events, log, .. } = finding;
    let mut lines: Vec<_> = evidence.lines.iter().take(MAX_DETAILS).cloned().collect();
    if evidence.lines.len() > MAX_DETAILS {
        lines[MAX_DETAILS - 1] += &format!(" (and {} more)", evidence.lines.len() - MAX_DETAILS);
    }
    lines.extend(since.map(|since| format!("since {}", when(since))));
    if let Some(AbnormalExit { time, code, out_of_memory }) = evidence.exit {
        let cause = if out_of_memory { ", out of memory" } else { "" };
        lines.push(format!("last exit: code {code}{cause}, at {}", when(time)));
    }
    if let Some(Change { record, is_just_before }) = change {
        let label = if *is_just_before { "just before" } else { "last change" };
        let outcome = match record.entry.outcome {
            Outcome::Succeeded => String::new(),
            other => format!(": {}", word(other)),
        };
        lines.push(format!("{label}: {}{outcome}", command(record)));
        if *is_just_before && !record.entry.changes.is_empty() {
            lines.push(format!("  it changed {}", some_of(&record.entry.changes)));
        }
    }
    for OnHost { value: event, .. } in events {
        let replica = event.replica.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        lines.push(format!("at {:.0}: {replica}{}", event.time, event.message));
    }
    lines.extend(log.iter().flat_map(log_lines));
    lines
}

/// Its sentence, and the line of its error that says most.
fn in_short(Finding { message, since, log, .. }: &Finding) -> Vec<String> {
    let since = since.map(|since| format!(", for {}", age(since))).unwrap_or_default();
    let mut lines = vec![format!("{message}{since}")];
    if let Some(log) = log.as_ref().filter(|log| log.is_error) {
        // A trace that ends with a frame has its message first.
        let error = log.lines.last().filter(|last| !last.starts_with(' ')).or(log.lines.first());
        lines.extend(error.map(|line| format!("  | {line}")));
    }
    lines
}

fn command(HistoryRecord { service, entry, .. }: &HistoryRecord) -> String {
    let HistoryEntry { intent, revision, .. } = entry;
    let revision = revision.as_ref().map(|name| format!(" rev={name}")).unwrap_or_default();
    format!("{} of {service}{revision} by {} at {}", intent.action, intent.user, when(intent.time))
}

fn log_lines(Excerpt { host, replica, time, lines, .. }: &Excerpt) -> Vec<String> {
    let heading = format!("{replica} on {host} wrote, at {time:.0}:");
    [heading].into_iter().chain(lines.iter().map(|line| format!("  | {line}"))).collect()
}

fn undone_lines(Undone { record, log }: &Undone, has_room: bool) -> Vec<String> {
    let mut below = Vec::from_iter(record.entry.reason.clone());
    if has_room {
        below.extend(log.iter().flat_map(log_lines));
    }
    let ending = if record.entry.may_be_half_done() { "" } else { ", and was undone" };
    let heading = format!("the {} failed{ending}", command(record));
    [heading].into_iter().chain(indented(below)).collect()
}

fn finding_json(finding: &Finding) -> Value {
    let change = finding.change.as_ref().map(|Change { record, is_just_before }| {
        let mut object = json::history_entry(record);
        object["is_just_before"] = json!(is_just_before);
        object
    });
    json!({
        "kind": finding.kind, "message": finding.message, "services": finding.services,
        "hosts": finding.hosts, "since": finding.since, "evidence": finding.evidence,
        "change": change, "events": finding.events.iter().map(json::event).collect::<Vec<_>>(),
        "log": finding.log.as_ref().map(log_json),
    })
}

fn undone_json(Undone { record, log }: &Undone) -> Value {
    let mut object = json::history_entry(record);
    object["log"] = json!(log.as_ref().map(log_json));
    object
}

fn log_json(Excerpt { host, replica, time, lines, .. }: &Excerpt) -> Value {
    json!({"host": host, "replica": replica, "time": time, "lines": lines})
}
