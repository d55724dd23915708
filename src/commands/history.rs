//! `history`

use std::time::Duration;

use cutover_fleet::{HistoryRecord, Partial};
use serde_json::json;

use crate::arguments::{Options, Selection};
use crate::output::{Done, Failed, Output, listed, table, word};
use crate::scope::Scope;

pub async fn run(selection: Selection, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::new(options, Duration::ZERO, output)?;
    let selector = scope.to_look_at(selection);
    let Partial { answers, failures } = scope.reach.history(&selector).await?;
    let row = |HistoryRecord { service, entry, hosts }: &HistoryRecord| {
        let is_everywhere = hosts.len() == scope.reach.hosts().len();
        let place = if is_everywhere { String::new() } else { format!(" on {}", listed(hosts)) };
        let reason = entry.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        [
            format!("{:.0}", entry.intent.time),
            service.to_string(),
            word(entry.intent.action),
            entry.revision.as_ref().map_or("-".to_owned(), ToString::to_string),
            entry.image.as_ref().map_or("-".to_owned(), ToString::to_string),
            entry.replicas.to_string(),
            entry.intent.user.clone(),
            format!("{}{place}{reason}", word(entry.outcome)),
        ]
    };
    let lines = match answers.is_empty() {
        true => Vec::from_iter(failures.is_empty().then(|| format!("{selector} has no history"))),
        false => table(
            ["TIME", "SERVICE", "ACTION", "REVISION", "IMAGE", "REPLICAS", "BY", "OUTCOME"],
            answers.iter().map(row),
        ),
    };
    Failed::unless_empty(failures, Done::new(json!({"entries": answers}), lines))
}
