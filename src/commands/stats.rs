//! `stats`

use std::time::Duration;

use cutover_fleet::{OnHost, Partial};
use cutover_protocol::report::Usage;
use serde_json::json;

use crate::arguments::{Options, Selection};
use crate::output::{Done, Failed, Output, size, table};
use crate::scope::Scope;

pub async fn run(selection: Selection, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::of_hosts(options, Duration::ZERO, output)?;
    let selector = scope.to_look_at(selection);
    let Partial { answers, failures } = cutover_fleet::stats(&scope.reach, &selector).await?;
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
    Failed::unless_empty(failures, Done::new(json!({"replicas": answers}), lines))
}
