//! Runs `history`.

use std::time::Duration;

use cutover_backend::{HistoryRecord, Partial, image_name};
use serde_json::json;

use crate::arguments::{Options, Selection};
use crate::output::{
    CommandError, CommandResult, Output, Report, json, listed, or_dash, table, word,
};
use crate::scope::Scope;
use crate::selection::Subject;

pub async fn run(selection: Selection, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::new(options, Subject::ToRead(selection), Duration::ZERO, output)?;
    let selector = scope.selector.clone();
    let Partial { answers, failures } = scope.backend.history(&selector).await?;
    let row = |HistoryRecord { service, entry, hosts }: &HistoryRecord| {
        let is_everywhere = hosts.len() == scope.backend.hosts().len();
        let place = if is_everywhere { String::new() } else { format!(" on {}", listed(hosts)) };
        let reason = entry.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        [
            format!("{:.0}", entry.intent.time),
            service.to_string(),
            word(entry.intent.action),
            or_dash(entry.revision.as_ref()),
            or_dash(entry.image.as_ref().map(image_name)),
            entry.replicas.to_string(),
            entry.intent.user.clone(),
            format!("{}{place}{reason}", word(entry.outcome)),
        ]
    };
    let heading = ["TIME", "SERVICE", "ACTION", "REVISION", "IMAGE", "REPLICAS", "BY", "OUTCOME"];
    let lines = match (&answers[..], &failures[..]) {
        ([], []) => vec![format!("{selector} has no history")],
        ([], _) => Vec::new(),
        _ => table(heading, answers.iter().map(row)),
    };
    let entries: Vec<_> = answers.iter().map(json::history_entry).collect();
    CommandError::if_hosts_failed(failures, Report::new(json!({"entries": entries}), lines))
}
