//! Watching hosts without end. Each has a loop of its own, which connects again when it must.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use cutover_backend::LineSink;
use cutover_backend::watch::{HostUpdate, WatchUpdate, minding_silence};
use cutover_protocol::agent::{
    Events, Follow, History, Logs, PollUpdates, Since, Status, UpdateCursor, Updates,
};
use cutover_protocol::bridge::Access;
use cutover_protocol::charts::USAGE_STEP;
use cutover_protocol::report::{Event, LogLine};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Selector, Service};
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::agent_client::AgentClient;
use crate::release::drift::differences;
use crate::ssh::Connector;
use crate::{Error, HostFailure, OnHost, SshBackend, Target};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// For what seldom changes, and is long.
const SLOW_INTERVAL: Duration = Duration::from_secs(5);
/// A firewall such as ufw's `limit` turns an address away at six logins in 30 s.
const RECONNECT: Duration = Duration::from_secs(10);
const RECONNECT_LOCALLY: Duration = Duration::from_secs(1);
const AFTER_REFUSAL: Duration = Duration::from_secs(300);
const RECENT_EVENTS: u32 = 500;

/// A plain look makes do with any installation, so two looks at one host could both find the same.
fn connector(backend: &SshBackend) -> Result<Connector, Failure> {
    let has_twins = backend.targets.len() > backend.hosts().len();
    Connector::new(if has_twins { Access::Preview } else { Access::Look }, &backend.hosts())
}

/// Keeps a link to a host, and has `attend` use it until it is lost.
async fn stay_with(
    (backend, connector, target): (&SshBackend, &Connector, &Target),
    tell: impl Fn(HostUpdate),
    attend: impl AsyncFn(&AgentClient) -> Result<Infallible, HostFailure>,
) {
    let reconnect = if target.host == Host::Local { RECONNECT_LOCALLY } else { RECONNECT };
    loop {
        let opened = minding_silence(backend.open(connector, target), &tell).await;
        let began = Instant::now();
        let failure = match opened {
            None => {
                tell(HostUpdate::Statuses(Vec::new()));
                sleep(reconnect).await;
                continue;
            }
            Some(Ok(client)) => {
                let Err(lost) = attend(&client).await;
                lost.failure
            }
            Some(Err(refused)) => refused.failure,
        };
        let pause = match failure.code {
            // An upgrade of the agent ends every link, and is no news unless the next one fails.
            Code::LinkLost if began.elapsed() > reconnect => {
                sleep(LOOK_INTERVAL).await;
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
        let tell = |news| tell(WatchUpdate { host: target.host.clone(), installation, news });
        let heard = Cell::new(None);
        let hear = |event: Event| {
            heard.set(Some(Since::Time(event.time)));
            tell(HostUpdate::Event(event));
        };
        let attend = async |client: &AgentClient| {
            let (selector, since) = (selector.clone(), heard.get());
            let events = async {
                let call =
                    Events { selector: selector.clone(), since, tail: RECENT_EVENTS, follow: true };
                client.stream(call, hear).await.ok();
                std::future::pending().await
            };
            tokio::select! {
                lost = keep_looking(client, &selector, accessories, &tell) => lost,
                never = events => never,
            }
        };
        stay_with((backend, &connector, target), tell, attend).await;
    };
    join_all(backend.targets.iter().enumerate().map(watch)).await;
    Error::default()
}

async fn keep_looking(
    client: &AgentClient,
    selector: &Selector,
    accessories: &[Service],
    tell: &impl Fn(HostUpdate),
) -> Result<Infallible, HostFailure> {
    let (mut after, mut slow_look) = (UpdateCursor::default(), Instant::now());
    let mut differing = BTreeMap::new();
    loop {
        let look = async {
            let (statuses, recalled) = tokio::join!(
                client.ask(Status { selector: selector.clone() }),
                client.ask(PollUpdates { selector: selector.clone(), after })
            );
            // An older agent records nothing.
            let (mut statuses, recalled) = (statuses?, recalled.ok());
            if recalled.as_ref().is_some_and(|it| !it.rollouts.is_empty())
                || slow_look <= Instant::now()
            {
                slow_look = Instant::now() + SLOW_INTERVAL;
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
            if let Some(recalled) = recalled {
                after = recalled.until;
                pass_on(recalled, tell);
            }
            tell(HostUpdate::Statuses(statuses));
            Ok::<_, HostFailure>(())
        };
        minding_silence(look, tell).await?;
        sleep(LOOK_INTERVAL).await;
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

/// On links of their own: a flood of lines must not make a host look silent.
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
        let hear = |value: LogLine| {
            seen.set(seen.get().max(Some(value.time)));
            tell(Ok(OnHost { host: target.host.clone(), value }));
        };
        let attend = async |client: &AgentClient| {
            loop {
                let selector = selector.clone();
                match seen.get() {
                    Some(after) => client.stream(Follow { selector, after }, hear).await?,
                    None => seen.set(Some(client.stream(Logs { selector, tail }, hear).await?)),
                }
            }
        };
        let mind = |news| {
            if let HostUpdate::Lost(failure) = news {
                tell(Err(&HostFailure::new(&target.host, failure)));
            }
        };
        stay_with((backend, &connector, target), mind, attend).await;
    };
    join_all(backend.targets.iter().map(watch)).await;
    Error::default()
}
