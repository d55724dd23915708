//! Watching a cluster without end. No agent keeps anything there, so charts and rollouts begin here.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use cutover_backend::watch::{HostUpdate, minding_silence};
use cutover_backend::{Backend, Error, HistoryRecord, HostFailure, LineSink, LineStream, OnHost};
use cutover_protocol::Code;
use cutover_protocol::charts::{Charts, USAGE_STEP};
use cutover_protocol::report::{HistoryEntry, Outcome, ReplicaState, ReplicaStatus, ServiceStatus};
use cutover_protocol::rollout::{Frame, Phase, Rollout};
use cutover_spec::{Selector, Service, ServiceName};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::api::Api;
use crate::{Cluster, usage};

const LOOK_INTERVAL: Duration = Duration::from_millis(800);
const REOPEN: Duration = Duration::from_secs(3);
const RECENT_EVENTS: u32 = 500;

/// Opens a feed again whenever it ends, and passes over what it has told.
pub async fn keep_following<T: Clone>(
    open: impl AsyncFn() -> Result<Box<dyn LineStream<T>>, Error>,
    time: fn(&T) -> Timestamp,
    tell: LineSink<'_, T>,
) -> ! {
    let seen = Cell::new(Timestamp::MIN);
    let hear = |line: OnHost<T>| {
        seen.set(seen.get().max(time(&line.value)));
        tell(Ok(line));
    };
    loop {
        let Error { hosts, .. } = match open().await {
            Ok(feed) => {
                let told = seen.get();
                feed.recent()
                    .answers
                    .iter()
                    .filter(|it| time(&it.value) > told)
                    .cloned()
                    .for_each(hear);
                feed.follow(&|line| line.into_iter().for_each(hear)).await
            }
            Err(error) => error,
        };
        hosts.iter().filter(|it| it.failure.code != Code::NotDeployed).for_each(|it| tell(Err(it)));
        sleep(REOPEN).await;
    }
}

impl Cluster {
    pub(crate) async fn keep_watching(
        &self,
        api: &Api,
        selector: &Selector,
        accessories: &[Service],
        tell: &impl Fn(HostUpdate),
    ) -> ! {
        let latest = RefCell::new(Vec::new());
        let look = async {
            let mut rollouts = BTreeMap::new();
            loop {
                let both = async {
                    // A damaged ledger is the trouble of its service, and hides nothing of the others.
                    let records = async { Ok(self.records(selector).await.unwrap_or_default()) };
                    tokio::try_join!(self.statuses(selector, accessories), records)
                };
                match minding_silence(both, tell).await {
                    Ok((statuses, records)) => {
                        for status in &statuses {
                            let moved = follow(&mut rollouts, status, &records).cloned();
                            moved.into_iter().for_each(|it| {
                                tell(HostUpdate::Rollout(status.service.clone(), it.into()))
                            });
                        }
                        tell(HostUpdate::History(
                            records.into_iter().map(|it| (it.service, it.entry)).collect(),
                        ));
                        latest.replace(statuses.clone());
                        tell(HostUpdate::Statuses(statuses));
                    }
                    Err(failure) => tell(HostUpdate::Lost(failure)),
                }
                sleep(LOOK_INTERVAL).await;
            }
        };
        let measure = async {
            loop {
                sleep(Duration::from_secs(
                    (USAGE_STEP - Timestamp::now().as_second() % USAGE_STEP) as u64,
                ))
                .await;
                let (statuses, at) = (latest.borrow().clone(), Timestamp::now().as_second());
                let replicas = statuses.iter().flat_map(|it| &it.replicas);
                let loads =
                    usage::of_pods(api, replicas.filter_map(|it| it.node.as_deref()).collect())
                        .await;
                for ServiceStatus { service, replicas, .. } in statuses {
                    let point = |it: ReplicaStatus| {
                        let load = *loads.get(it.name.as_str())?;
                        Some((it.name, [(at - at % USAGE_STEP, load)].into()))
                    };
                    let usage = replicas.into_iter().filter_map(point).collect();
                    tell(HostUpdate::Charts(service, Charts { usage, ..Charts::default() }));
                }
            }
        };
        let open = async || self.events(selector, None, RECENT_EVENTS).await;
        let hear = |event: Result<OnHost<_>, &HostFailure>| {
            event.into_iter().for_each(|it| tell(HostUpdate::Event(it.value)))
        };
        tokio::select! {
            never = look => never,
            never = measure => never,
            never = keep_following(open, |it| it.time, &hear) => never,
        }
    }
}

/// The service's last change, if it was seen under way and has moved since the last look.
fn follow<'a>(
    rollouts: &'a mut BTreeMap<ServiceName, Rollout>,
    status: &ServiceStatus,
    records: &[HistoryRecord],
) -> Option<&'a Rollout> {
    let HistoryEntry { intent, revision, outcome, .. } =
        &records.iter().rfind(|it| it.service == status.service)?.entry;
    if rollouts.get(&status.service).is_none_or(|it| it.intent != *intent) {
        let mut rollout = Rollout::new(intent.clone(), status.revision.clone());
        rollout.to = revision.clone();
        (*outcome == Outcome::Running).then(|| rollouts.insert(status.service.clone(), rollout))?;
    }
    let rollout = rollouts.get_mut(&status.service).filter(|it| it.phase != Phase::Over)?;
    let (new, old): (Vec<_>, Vec<_>) =
        status.replicas.iter().partition(|it| it.revision == *revision);
    let count = |replicas: &[&ReplicaStatus], states: &[ReplicaState]| {
        replicas.iter().filter(|it| states.contains(&it.state)).count() as u32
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
