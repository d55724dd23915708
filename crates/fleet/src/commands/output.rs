//! `logs`: merges the output that the hosts have kept by time, as it arrives, and follows it.

use std::cell::Cell;

use cutover_backend::{LineSink, LogRequest, merge_by_time, not_deployed};
use cutover_protocol::agent::{Follow, Logs};
use cutover_protocol::bridge::Access;
use cutover_protocol::status::LogLine;
use cutover_spec::Selector;
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;

use super::logs::check_deployed;
use crate::agent_client::{AgentClient, Response};
use crate::{Error, HostFailure, OnHost, Partial, SshBackend};

type Item = Result<OnHost<LogLine>, HostFailure>;

fn time(item: &Item) -> Timestamp {
    item.as_ref().map_or(Timestamp::MIN, |line| line.value.time)
}

/// One host's lines, oldest first. `until` gets the host's time up to which they go.
fn kept_lines<'a>(
    client: &'a AgentClient,
    call: Logs,
    until: &'a Cell<Option<Timestamp>>,
) -> LocalBoxStream<'a, Item> {
    // An earlier release's agent takes no filter, and sends one replica's tail after the other's.
    let may_be_unsorted = call.filter.is_empty() && call.tail != Logs::ALL;
    let lines = stream::unfold(Some(client.start(call)), move |pending| async move {
        let mut pending = pending?;
        match pending.next().await {
            Ok(Response::Item(value)) => {
                Some((Ok(OnHost { host: client.host().clone(), value }), Some(pending)))
            }
            Ok(Response::Done(reached)) => {
                until.set(Some(reached));
                None
            }
            Err(failure) => Some((Err(failure), None)),
        }
    });
    if !may_be_unsorted {
        return lines.boxed_local();
    }
    let sorted = |mut all: Vec<Item>| {
        all.sort_by_key(time);
        stream::iter(all)
    };
    lines.collect::<Vec<Item>>().map(sorted).flatten_stream().boxed_local()
}

pub async fn read(
    backend: &SshBackend,
    selector: &Selector,
    request: &LogRequest,
    each: LineSink<'_, LogLine>,
) -> Result<(), Error> {
    let Partial { answers: clients, mut failures } = backend.connect(Access::Look).await?;
    for failure in &failures {
        each(Err(failure));
    }
    let hosts: Vec<_> = clients.iter().map(|client| (client, Cell::new(None))).collect();
    let mut streams = Vec::new();
    for (client, until) in &hosts {
        let (filter, tail) = (request.filter.clone(), request.tail.unwrap_or(Logs::ALL));
        streams.push(kept_lines(client, Logs { selector: selector.clone(), tail, filter }, until));
    }
    let mut has_lines = false;
    let forward = |item: Item| match item {
        Ok(line) => {
            has_lines = true;
            each(Ok(line));
        }
        Err(failure) => {
            each(Err(&failure));
            failures.push(failure);
        }
    };
    merge_by_time(streams, time, forward).await;
    if !has_lines && failures.is_empty() {
        check_deployed(clients.iter(), selector).await?;
    }
    if !request.follows {
        return Ok(());
    }
    let mut following = Vec::new();
    for (client, until) in &hosts {
        let Some(after) = until.get() else { continue };
        let call = Follow { selector: selector.clone(), after, filter: request.filter.clone() };
        following.push(async move {
            let forward = |value| each(Ok(OnHost { host: client.host().clone(), value }));
            client.stream(call, forward).await.inspect_err(|failure| each(Err(failure)))
        });
    }
    failures.extend(Partial::of(following).await.failures);
    Err(if failures.is_empty() { not_deployed(selector).into() } else { failures.into() })
}
