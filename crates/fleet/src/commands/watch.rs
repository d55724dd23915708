//! Polls hosts for the dashboard. Each has a loop of its own, which reconnects when it must.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use cutover_backend::LineSink;
use cutover_backend::watch::{HostUpdate, WatchUpdate, report_if_silent};
use cutover_protocol::agent::{
    Events, Follow, History, Logs, PollUpdates, Since, Status, UpdateCursor, Updates,
};
use cutover_protocol::bridge::Access;
use cutover_protocol::charts::USAGE_STEP;
use cutover_protocol::status::{Event, LogLine};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Selector, Service};
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::agent_client::AgentClient;
use crate::release::drift::differences;
use crate::ssh::Connector;
use crate::{Error, HostFailure, OnHost, SshBackend, Target};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// For what seldom changes, and is long.
const SLOW_INTERVAL: Duration = Duration::from_secs(5);
/// A firewall such as ufw's `limit` turns an address away at six logins in 30 s.
const RECONNECT: Duration = Duration::from_secs(10);
const RECONNECT_LOCALLY: Duration = Duration::from_secs(1);
const AFTER_REFUSAL: Duration = Duration::from_secs(300);
const RECENT_EVENTS: u32 = 500;

/// `Access::Look` accepts any installation, so two connections to one host could both reach the same.
fn connector(backend: &SshBackend) -> Result<Connector, Failure> {
    let has_twins = backend.targets.len() > backend.hosts().len();
    Connector::new(if has_twins { Access::Preview } else { Access::Look }, &backend.hosts())
}

/// Keeps a connection to a host, and has `use_client` use it until it is lost.
async fn keep_connected(
    (backend, connector, target): (&SshBackend, &Connector, &Target),
    tell: impl Fn(HostUpdate),
    use_client: impl AsyncFn(&AgentClient) -> Result<Infallible, HostFailure>,
) {
    let reconnect = if target.host == Host::Local { RECONNECT_LOCALLY } else { RECONNECT };
    loop {
        let opened = report_if_silent(backend.open(connector, target), &tell).await;
        let began = Instant::now();
        let failure = match opened {
            None => {
                tell(HostUpdate::Statuses(Vec::new()));
                sleep(reconnect).await;
                continue;
            }
            Some(Ok(client)) => {
                let Err(lost) = use_client(&client).await;
                lost.failure
            }
            Some(Err(refused)) => refused.failure,
        };
        let pause = match failure.code {
            // An upgrade of the agent ends every connection, which is reported only if the next one fails.
            Code::LinkLost if began.elapsed() > reconnect => {
                sleep(POLL_INTERVAL).await;
                continue;
            }
            _ if failure.is_refused_login() => AFTER_REFUSAL,
            _ => reconnect,
        };
        tell(HostUpdate::Lost(*failure));
        sleep(pause).await;
    }
}

pub async fn state(
    backend: &SshBackend,
    selector: &Selector,
    accessories: &[Service],
    tell: &dyn Fn(WatchUpdate),
) -> Error {
    let connector = match connector(backend) {
        Ok(connector) => connector,
        Err(failure) => return failure.into(),
    };
    let watch = async |(installation, target): (usize, &Target)| {
        let tell =
            |update| tell(WatchUpdate { host: target.host.clone(), installation, news: update });
        let last_event = Cell::new(None);
        let receive = |event: Event| {
            last_event.set(Some(Since::Time(event.time)));
            tell(HostUpdate::Event(event));
        };
        let use_client = async |client: &AgentClient| {
            let (selector, since) = (selector.clone(), last_event.get());
            let events = async {
                let call =
                    Events { selector: selector.clone(), since, tail: RECENT_EVENTS, follow: true };
                client.stream(call, receive).await.ok();
                std::future::pending().await
            };
            tokio::select! {
                lost = poll_status(client, &selector, accessories, &tell) => lost,
                never = events => never,
            }
        };
        keep_connected((backend, &connector, target), tell, use_client).await;
    };
    join_all(backend.targets.iter().enumerate().map(watch)).await;
    Error::default()
}

async fn poll_status(
    client: &AgentClient,
    selector: &Selector,
    accessories: &[Service],
    tell: &impl Fn(HostUpdate),
) -> Result<Infallible, HostFailure> {
    let (mut after, mut next_slow_poll) = (UpdateCursor::default(), Instant::now());
    let mut differing = BTreeMap::new();
    loop {
        let poll = async {
            let (statuses, updates) = tokio::join!(
                client.ask(Status { selector: selector.clone() }),
                client.ask(PollUpdates { selector: selector.clone(), after })
            );
            // An older agent records nothing.
            let (mut statuses, updates) = (statuses?, updates.ok());
            if updates.as_ref().is_some_and(|updates| !updates.rollouts.is_empty())
                || next_slow_poll <= Instant::now()
            {
                next_slow_poll = Instant::now() + SLOW_INTERVAL;
                tell(HostUpdate::History(
                    client.ask(History { selector: selector.clone() }).await?,
                ));
                for file in accessories.iter().filter(|file| client.target.serves(file)) {
                    let keys = differences(client, file, &file.template).await;
                    differing.insert(&file.name, keys.unwrap_or_default());
                }
            }
            for status in &mut statuses {
                status.differences = differing.get(&status.service).cloned().unwrap_or_default();
            }
            if let Some(updates) = updates {
                after = updates.until;
                pass_on(updates, tell);
            }
            tell(HostUpdate::Statuses(statuses));
            Ok::<_, HostFailure>(())
        };
        report_if_silent(poll, tell).await?;
        sleep(POLL_INTERVAL).await;
    }
}

/// The times of a host whose clock is wrong are moved by whole steps, so that they still line up.
fn pass_on(Updates { until, charts, rollouts }: Updates, tell: &impl Fn(HostUpdate)) {
    let behind = Timestamp::now().duration_since(until.time).as_secs() / USAGE_STEP * USAGE_STEP;
    for (service, mut points) in charts {
        points.shift(behind);
        tell(HostUpdate::Charts(service, points));
    }
    for (service, mut rollout) in rollouts {
        rollout.frames.iter_mut().for_each(|frame| frame.at += behind * 1000);
        tell(HostUpdate::Rollout(service, rollout.into()));
    }
}

/// On connections of their own: a flood of lines must not make a host look silent.
pub async fn logs(
    backend: &SshBackend,
    selector: &Selector,
    tail: u32,
    tell: LineSink<'_, LogLine>,
) -> Error {
    let connector = match connector(backend) {
        Ok(connector) => connector,
        Err(failure) => return failure.into(),
    };
    let watch = async |target: &Target| {
        let seen = Cell::new(None);
        let receive = |value: LogLine| {
            seen.set(seen.get().max(Some(value.time)));
            tell(Ok(OnHost { host: target.host.clone(), value }));
        };
        let use_client = async |client: &AgentClient| {
            loop {
                let (selector, filter) = (selector.clone(), Default::default());
                match seen.get() {
                    Some(after) => {
                        client.stream(Follow { selector, after, filter }, receive).await?
                    }
                    None => seen
                        .set(Some(client.stream(Logs { selector, tail, filter }, receive).await?)),
                }
            }
        };
        let on_update = |update| {
            if let HostUpdate::Lost(failure) = update {
                tell(Err(&HostFailure::new(&target.host, failure)));
            }
        };
        keep_connected((backend, &connector, target), on_update, use_client).await;
    };
    join_all(backend.targets.iter().map(watch)).await;
    Error::default()
}
