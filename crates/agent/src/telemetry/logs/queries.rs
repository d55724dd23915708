//! Answers `logs` and `logs --follow` from the stores of the selected services.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cutover_logs::{Line, Positions, Query, Search};
use cutover_protocol::agent::{Follow, LogFilter, Logs};
use cutover_protocol::status::LogLine;
use cutover_protocol::{Code, Failure};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::kept::catch_up;
use crate::rpc::responder::Responder;
use crate::service::{Service, Services};

/// A follower is sent new lines at most this often.
const BATCH_INTERVAL: Duration = Duration::from_millis(50);
/// How often it looks for services that are new on the host.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

fn query(filter: &LogFilter, now: Timestamp) -> Result<Query, Failure> {
    let pattern = filter.grep.as_deref().map(str::parse).transpose();
    Ok(Query {
        after: filter.since.map(|since| since.time(now)),
        pattern: pattern.map_err(|why: String| Failure::new(Code::Usage, why))?,
        revision: filter.revision.clone(),
        index: filter.replica,
        has_probes: filter.probes,
        ..Query::default()
    })
}

/// Sends the lines that pass, oldest first, and gives the time up to which they go.
pub async fn recent(
    services: &Services,
    call: &Logs,
    responder: &Responder,
) -> Result<Timestamp, Failure> {
    let until = (services.deps.clock)();
    let tail = Some(call.tail).filter(|count| *count != Logs::ALL);
    let query = Query { until: Some(until), tail, ..query(&call.filter, until)? };
    let selected = services.select(&call.selector);
    join_all(selected.iter().map(|service| catch_up(service))).await;
    send(&selected, query, Positions::default(), responder).await?;
    Ok(until)
}

/// Sends every later line, until the call is cancelled.
pub async fn follow(
    services: &Services,
    call: &Follow,
    responder: &Responder,
) -> Result<(), Failure> {
    let mut query = query(&call.filter, (services.deps.clock)())?;
    query.after = query.after.max(Some(call.after));
    let mut positions = Positions::default();
    loop {
        let selected = services.select(&call.selector);
        let subscribe = |service: &Arc<Service>| service.kept_logs.collector.added.subscribe();
        let mut added: Vec<_> = selected.iter().map(subscribe).collect();
        positions = send(&selected, query.clone(), positions, responder).await?;
        let mut changes: FuturesUnordered<_> = added.iter_mut().map(|own| own.changed()).collect();
        timeout(POLL_INTERVAL, changes.next()).await.ok();
        sleep(BATCH_INTERVAL).await;
    }
}

/// Searches on another thread, one batch at a time, so a slow or lost reader holds no thread.
async fn send(
    services: &[Arc<Service>],
    query: Query,
    mut positions: Positions,
    responder: &Responder,
) -> io::Result<Positions> {
    // The tail of every revision in a week of deploys would bury that of the one which runs.
    let is_plain = query.tail.is_some()
        && query.after.is_none()
        && query.pattern.is_none()
        && query.revision.is_none();
    let mut collectors = Vec::new();
    for service in services {
        let running = is_plain.then(|| {
            service.state().live_releases().map(|release| release.revision.clone()).collect()
        });
        collectors.push((service.kept_logs.collector.clone(), Query { running, ..query.clone() }));
    }
    // A value may have become a secret since its line was stored.
    let redactors: Arc<[_]> = services.iter().map(|own| own.kept_logs.redactor()).collect();
    let open = move || {
        let mut snapshots = Vec::new();
        for (collector, query) in collectors {
            snapshots.push(collector.with_store(|store| store.snapshot(&query, &mut positions)));
        }
        (Search::new(snapshots, query), positions)
    };
    let (mut search, positions) = spawn_blocking(open).await?;
    loop {
        let redactors = redactors.clone();
        let step = move || {
            let masked = |Line { snapshot, time, name, text }: Line| LogLine {
                time,
                replica: name,
                text: redactors[snapshot].apply(text),
            };
            let batch =
                search.next().map(|lines| lines.into_iter().map(masked).collect::<Vec<_>>());
            (search, batch)
        };
        let (rest, Some(batch)) = spawn_blocking(step).await? else { return Ok(positions) };
        search = rest;
        for line in batch {
            responder.send(line).await;
        }
    }
}
