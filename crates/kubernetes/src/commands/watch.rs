//! Polls a cluster for the dashboard. No agent records anything there, so charts and rollouts begin here.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use cutover_backend::watch::{HostUpdate, report_if_silent};
use cutover_backend::{Backend, Error, HistoryRecord, HostFailure, LineSink, LineStream, OnHost};
use cutover_protocol::Code;
use cutover_protocol::charts::{Charts, USAGE_STEP};
use cutover_protocol::rollout::{Frame, Phase, Rollout};
use cutover_protocol::status::{HistoryEntry, Outcome, ReplicaState, ReplicaStatus, ServiceStatus};
use cutover_spec::{Selector, Service, ServiceName};
use jiff::Timestamp;
use tokio::time::sleep;

use super::{status, usage};
use crate::api::Api;
use crate::cluster::Cluster;

const POLL_INTERVAL: Duration = Duration::from_millis(800);
const REOPEN_DELAY: Duration = Duration::from_secs(3);
const RECENT_EVENTS: u32 = 500;

/// Opens a stream again whenever it ends, and skips the lines that it has reported.
pub async fn keep_following<T: Clone>(
    open: impl AsyncFn() -> Result<Box<dyn LineStream<T>>, Error>,
    time: fn(&T) -> Timestamp,
    report: LineSink<'_, T>,
) -> ! {
    let seen = Cell::new(Timestamp::MIN);
    let forward = |line: OnHost<T>| {
        seen.set(seen.get().max(time(&line.value)));
        report(Ok(line));
    };
    loop {
        let Error { hosts, .. } = match open().await {
            Ok(feed) => {
                let last_seen = seen.get();
                let recent = feed.recent().answers.iter();
                recent.filter(|line| time(&line.value) > last_seen).cloned().for_each(forward);
                feed.follow(&|line| line.into_iter().for_each(forward)).await
            }
            Err(error) => error,
        };
        for host in hosts.iter().filter(|host| host.failure.code != Code::NotDeployed) {
            report(Err(host));
        }
        sleep(REOPEN_DELAY).await;
    }
}

pub async fn watch(
    cluster: &Cluster,
    api: &Api,
    selector: &Selector,
    accessories: &[Service],
    report: &impl Fn(HostUpdate),
) -> ! {
    let latest = RefCell::new(Vec::new());
    let look = async {
        let mut rollouts = BTreeMap::new();
        loop {
            let both = async {
                // A damaged record is a problem of its service, and hides nothing of the others.
                let records =
                    async { Ok(status::history(cluster, selector).await.unwrap_or_default()) };
                tokio::try_join!(status::statuses(cluster, selector, accessories), records)
            };
            match report_if_silent(both, report).await {
                Ok((statuses, records)) => {
                    for status in &statuses {
                        if let Some(rollout) = follow(&mut rollouts, status, &records) {
                            report(HostUpdate::Rollout(
                                status.service.clone(),
                                rollout.clone().into(),
                            ));
                        }
                    }
                    let entries = records.into_iter().map(|record| (record.service, record.entry));
                    report(HostUpdate::History(entries.collect()));
                    latest.replace(statuses.clone());
                    report(HostUpdate::Statuses(statuses));
                }
                Err(failure) => report(HostUpdate::Lost(failure)),
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let measure = async {
        loop {
            let until_next = USAGE_STEP - Timestamp::now().as_second() % USAGE_STEP;
            sleep(Duration::from_secs(until_next as u64)).await;
            let (statuses, at) = (latest.borrow().clone(), Timestamp::now().as_second());
            let replicas = statuses.iter().flat_map(|status| &status.replicas);
            let nodes = replicas.filter_map(|replica| replica.node.as_deref()).collect();
            let loads = usage::of_pods(api, nodes).await;
            for ServiceStatus { service, replicas, .. } in statuses {
                let point = |replica: ReplicaStatus| {
                    let load = *loads.get(replica.name.as_str())?;
                    Some((replica.name, [(at - at % USAGE_STEP, load)].into()))
                };
                let usage = replicas.into_iter().filter_map(point).collect();
                report(HostUpdate::Charts(service, Charts { usage, ..Charts::default() }));
            }
        }
    };
    let open = async || cluster.events(selector, None, RECENT_EVENTS).await;
    let forward = |event: Result<OnHost<_>, &HostFailure>| {
        if let Ok(event) = event {
            report(HostUpdate::Event(event.value));
        }
    };
    tokio::select! {
        never = look => never,
        never = measure => never,
        never = keep_following(open, |event| event.time, &forward) => never,
    }
}

/// The service's last change, if it was seen under way and has moved since the last look.
fn follow<'a>(
    rollouts: &'a mut BTreeMap<ServiceName, Rollout>,
    status: &ServiceStatus,
    records: &[HistoryRecord],
) -> Option<&'a Rollout> {
    let HistoryEntry { intent, revision, outcome, .. } =
        &records.iter().rfind(|record| record.service == status.service)?.entry;
    if rollouts.get(&status.service).is_none_or(|known| known.intent != *intent) {
        let mut rollout = Rollout::new(intent.clone(), status.revision.clone());
        rollout.to = revision.clone();
        if *outcome != Outcome::Running {
            return None;
        }
        rollouts.insert(status.service.clone(), rollout);
    }
    let rollout = rollouts.get_mut(&status.service).filter(|known| known.phase != Phase::Over)?;
    let (new, old): (Vec<_>, Vec<_>) =
        status.replicas.iter().partition(|replica| replica.revision == *revision);
    let count = |replicas: &[&ReplicaStatus], states: &[ReplicaState]| {
        replicas.iter().filter(|replica| states.contains(&replica.state)).count() as u32
    };
    let serving = (count(&old, &[ReplicaState::Ready]), count(&new, &[ReplicaState::Ready]));
    let leaving = [ReplicaState::Draining, ReplicaState::Stopping];
    let phase = match outcome {
        Outcome::Running if serving.1 == 0 => Phase::Starting,
        Outcome::Running => Phase::Swapping,
        _ if count(&old, &leaving) + count(&new, &leaving) > 0 => Phase::Settling,
        _ => Phase::Over,
    };
    rollout
        .advance(phase, Frame::now(old.len() as u32, new.len() as u32, serving))
        .then_some(rollout)
}
