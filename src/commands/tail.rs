//! `logs` and `events`

use std::time::Duration;

use cutover_backend::{HostFailure, LineStream, OnHost};
use cutover_fleet::Tail;
use cutover_protocol::access::AccessRecord;
use cutover_protocol::report::{Event, LogLine};
use serde::Serialize;
use serde_json::json;

use crate::arguments::{Events, Logs, Options};
use crate::output::{Done, Failed, Output, print};
use crate::scope::Scope;

pub async fn logs(arguments: Logs, options: &Options, output: &Output) -> Result<Done, Failed> {
    if arguments.proxy {
        return requests(arguments, options, output).await;
    }
    let scope = Scope::new(options, Duration::ZERO, output)?;
    let tail = scope.reach.logs(&scope.to_look_at(arguments.selection), arguments.tail).await?;
    let text = |OnHost { host, value: line }: &OnHost<LogLine>| {
        format!("{:.3} [{host}] {} | {}", line.time, line.replica, line.text)
    };
    show("lines", &*tail, text, arguments.follow, output).await
}

async fn requests(arguments: Logs, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::of_hosts(options, Duration::ZERO, output)?;
    let selector = scope.to_look_at(arguments.selection);
    let tail = Tail::of_requests(&scope.reach, &selector, arguments.tail).await?;
    if tail.recent.answers.is_empty() && arguments.tail > 0 {
        output.note("no request is logged; `proxy.access_log: true` turns the log on".to_owned());
    }
    let text = |line: &OnHost<AccessRecord>| serde_json::to_string(line).unwrap_or_default();
    show("requests", &tail, text, arguments.follow, output).await
}

pub async fn events(arguments: Events, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::new(options, Duration::ZERO, output)?;
    let count = arguments.tail.unwrap_or(if arguments.since.is_some() { u32::MAX } else { 100 });
    let tail =
        scope.reach.events(&scope.to_look_at(arguments.selection), arguments.since, count).await?;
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
    show("events", &*tail, text, arguments.follow, output).await
}

/// Following ends only when no host or no reader is left.
async fn show<T: Serialize>(
    key: &str,
    feed: &dyn LineStream<T>,
    text: impl Fn(&OnHost<T>) -> String,
    follows: bool,
    output: &Output,
) -> Result<Done, Failed> {
    let recent = feed.recent();
    if !follows {
        let done = Done::new(json!({key: recent.answers}), recent.answers.iter().map(text));
        return Failed::unless_empty(recent.failures.clone(), done);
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
