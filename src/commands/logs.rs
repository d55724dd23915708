//! Runs `logs` and `events`.

use std::time::Duration;

use cutover_backend::{HostFailure, LineStream, OnHost};
use cutover_fleet::Tail;
use cutover_protocol::access::AccessRecord;
use cutover_protocol::report::{Event, LogLine};
use serde::Serialize;
use serde_json::json;

use crate::arguments::{Events, Logs, Options};
use crate::output::{CommandError, CommandResult, Output, Report, print};
use crate::scope::Scope;

pub async fn logs(flags: Logs, options: &Options, output: &Output) -> CommandResult {
    if flags.proxy {
        return requests(flags, options, output).await;
    }
    let scope = Scope::new(options, Duration::ZERO, output)?;
    let tail = scope.backend.logs(&scope.selector_to_read(flags.selection), flags.tail).await?;
    let text = |OnHost { host, value: line }: &OnHost<LogLine>| {
        format!("{:.3} [{host}] {} | {}", line.time, line.replica, line.text)
    };
    show("lines", &*tail, text, flags.follow, output).await
}

async fn requests(flags: Logs, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::of_hosts(options, Duration::ZERO, output)?;
    let selector = scope.selector_to_read(flags.selection);
    let tail = Tail::of_requests(&scope.backend, &selector, flags.tail).await?;
    if tail.recent.answers.is_empty() && flags.tail > 0 {
        output.note("no request is logged; `proxy.access_log: true` turns the log on".to_owned());
    }
    let text = |line: &OnHost<AccessRecord>| serde_json::to_string(line).unwrap_or_default();
    show("requests", &tail, text, flags.follow, output).await
}

pub async fn events(flags: Events, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::new(options, Duration::ZERO, output)?;
    let count = flags.tail.unwrap_or(if flags.since.is_some() { u32::MAX } else { 100 });
    let tail =
        scope.backend.events(&scope.selector_to_read(flags.selection), flags.since, count).await?;
    let text = |OnHost { host, value: event }: &OnHost<Event>| {
        let subject = event
            .replica
            .as_ref()
            .map(ToString::to_string)
            .or(event.service.as_ref().map(ToString::to_string));
        format!(
            "{:.3} [{host}] {}{}: {}",
            event.time,
            subject.map(|it| it + " ").unwrap_or_default(),
            event.kind,
            event.message
        )
    };
    show("events", &*tail, text, flags.follow, output).await
}

/// Following ends only when no host or no reader is left.
async fn show<T: Serialize>(
    key: &str,
    feed: &dyn LineStream<T>,
    text: impl Fn(&OnHost<T>) -> String,
    follows: bool,
    output: &Output,
) -> CommandResult {
    let recent = feed.recent();
    if !follows {
        let done = Report::new(json!({key: recent.answers}), recent.answers.iter().map(text));
        return CommandError::if_hosts_failed(recent.failures.clone(), done);
    }
    let show = |line: &OnHost<T>| {
        let is_read = if output.is_json { print(json!(line)) } else { print(text(line)) };
        if !is_read {
            std::process::exit(0);
        }
    };
    let warn =
        |lost: &HostFailure| output.note(format!("warning: [{}] {}", lost.host, lost.failure));
    recent.failures.iter().for_each(warn);
    recent.answers.iter().for_each(show);
    Err(feed.follow(&|line| line.map_or_else(warn, |line| show(&line))).await.into())
}
