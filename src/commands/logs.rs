//! `logs`

use std::time::Duration;

use cutover_fleet::{Error, HostFailure, OnHost};
use cutover_wire::report::LogLine;
use cutover_wire::{Code, Failure};
use serde_json::json;

use crate::arguments::{Logs, Options};
use crate::output::{Done, Failed, Output, print};
use crate::scope::Scope;

fn text(OnHost { host, value: line }: &OnHost<LogLine>) -> String {
    format!("{:.3} [{host}] {} | {}", line.time, line.replica, line.text)
}

pub async fn run(arguments: Logs, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::new(options, Duration::ZERO, output)?;
    let selector = scope.to_look_at(arguments.selection);
    let logs = cutover_fleet::Logs::open(&scope.reach, &selector, arguments.tail).await?;
    let (recent, mut failures) = (&logs.recent.answers, logs.recent.failures.clone());
    if !logs.has_services && failures.is_empty() {
        return Err(Failure::new(Code::NotDeployed, format!("{selector} is not deployed"))
            .hint("`cutover status '*'` lists the services")
            .into());
    }
    if !arguments.follow {
        return Failed::unless_empty(
            failures,
            Done::new(json!({"lines": recent}), recent.iter().map(text)),
        );
    }

    let show = |line: &OnHost<LogLine>| {
        let is_read = if output.is_json { print(json!(line)) } else { print(text(line)) };
        if !is_read {
            std::process::exit(0);
        }
    };
    let warn =
        |lost: &HostFailure| output.note(format!("warning: [{}] {}", lost.host, lost.failure));
    failures.iter().for_each(warn);
    recent.iter().for_each(show);
    failures.extend(logs.follow(|line| line.map_or_else(warn, |line| show(&line))).await);
    Err(Error::from(failures).into())
}
