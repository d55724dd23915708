//! Runs `stats`.

use std::time::Duration;

use cutover_fleet::{OnHost, Partial};
use cutover_protocol::report::Usage;
use serde_json::json;

use crate::arguments::{Options, Selection};
use crate::output::{CommandError, CommandResult, Output, Report, size, table};
use crate::scope::Scope;

pub async fn run(selection: Selection, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::of_hosts(options, Duration::ZERO, output)?;
    let selector = scope.selector_to_read(selection);
    let Partial { answers, failures } = cutover_fleet::stats(&scope.backend, &selector).await?;
    let row = |OnHost { host, value: usage }: &OnHost<Usage>| {
        let limit = usage.memory_limit.map_or("-".to_owned(), size);
        [
            usage.replica.to_string(),
            format!("{:.1}%", usage.cpu_percent),
            size(usage.memory_bytes),
            limit,
            host.to_string(),
        ]
    };
    let lines = match answers.is_empty() {
        true => {
            Vec::from_iter(failures.is_empty().then(|| format!("no replica of {selector} runs")))
        }
        false => table(["REPLICA", "CPU", "MEMORY", "LIMIT", "HOST"], answers.iter().map(row)),
    };
    CommandError::if_hosts_failed(failures, Report::new(json!({"replicas": answers}), lines))
}
