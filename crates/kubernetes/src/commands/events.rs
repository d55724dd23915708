//! Lists and follows the cluster's events about services, with the commands in their histories.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use cutover_backend::{Error, HostFailure, LineSink, LineStream, OnHost, Partial};
use cutover_protocol::Failure;
use cutover_protocol::agent::Since;
use cutover_protocol::status::{Event, HistoryEntry, Outcome};
use cutover_spec::{Host, ReplicaName, Selector, ServiceName};
use jiff::Timestamp;

use crate::api::{Api, Kind, Object, with_retries};
use crate::cluster::Cluster;
use crate::names;
use crate::resources::{self, InvolvedObject, Workload};
use crate::state::{ServiceRecord, StoredSecrets};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// An event has no labels, and its object may have gone. Controllers add to a workload's name.
fn service_of<'a>(
    object: &InvolvedObject,
    services: &'a BTreeSet<ServiceName>,
) -> Option<&'a ServiceName> {
    let most_added = match object.kind.as_str() {
        "Pod" => 2,
        "ReplicaSet" | "Job" => 1,
        _ => 0,
    };
    let rest = |service: &ServiceName| object.name.strip_prefix(&names::of_service(service));
    let fits = |rest: &str| {
        rest.is_empty() || (rest.starts_with('-') && rest.matches('-').count() <= most_added)
    };
    let candidates = services.iter().filter(|service| rest(service).is_some_and(fits));
    candidates.min_by_key(|service| rest(service).map(str::len))
}

/// `FailedScheduling` as `failed_scheduling`.
fn snake_case(reason: &str) -> String {
    let letters = reason
        .chars()
        .flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
    letters.flatten().collect::<String>().trim_start_matches('_').to_owned()
}

fn of_entry(
    service: &ServiceName,
    HistoryEntry { intent, revision, outcome, reason, .. }: &HistoryEntry,
) -> Event {
    let revision = revision.as_ref().map(|name| format!(" of rev={name}")).unwrap_or_default();
    let outcome = if *outcome == Outcome::Running {
        "began".to_owned()
    } else {
        snake_case(&format!("{outcome:?}"))
    };
    let reason = reason.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
    let message = format!("{}{revision} by {} {outcome}{reason}", intent.action, intent.user);
    Event {
        time: intent.time,
        service: Some(service.clone()),
        replica: None,
        kind: intent.action.to_string(),
        message,
    }
}

/// Oldest first.
async fn all(api: &Api, selector: &Selector) -> Result<Vec<Event>, Failure> {
    let records = names::record_selector();
    let (events, maps, workloads, secrets) = tokio::try_join!(
        resources::Event::list(api, ""),
        api.list(Kind::ConfigMap, &records),
        Workload::all(api, names::GROUP),
        StoredSecrets::fetch(api, selector),
    )?;
    let mut services: BTreeSet<_> = maps.iter().filter_map(Object::owner).collect();
    services.extend(workloads.iter().filter_map(Workload::owner));
    let mut all = Vec::new();
    for event in events {
        let object = &event.involved_object;
        if let Some(service) = service_of(object, &services).filter(|own| selector.matches(own)) {
            all.push(Event {
                time: event.time(),
                service: Some(service.clone()),
                replica: (object.kind == "Pod").then(|| ReplicaName::observed(&object.name)),
                kind: snake_case(&event.reason),
                message: secrets.redactor.apply(event.message.trim_end().to_owned()),
            });
        }
    }
    for map in &maps {
        if let Some(service) = map.owner().filter(|owner| selector.matches(owner)) {
            let history = ServiceRecord::read(map)?.history;
            all.extend(history.iter().map(|entry| of_entry(&service, entry)));
        }
    }
    all.sort_by_key(|event| event.time);
    Ok(all)
}

pub struct Events {
    api: Api,
    host: Host,
    selector: Selector,
    recent: Partial<OnHost<Event>>,
    known: Vec<Event>,
}

impl Events {
    pub async fn open(
        cluster: &Cluster,
        selector: &Selector,
        since: Option<Since>,
        tail: u32,
    ) -> Result<Self, Failure> {
        let api = cluster.api().await?;
        let known = all(api, selector).await?;
        let since = since.and_then(|since| match since {
            Since::Time(time) => Some(time),
            Since::Ago(age) => Timestamp::now().checked_sub(age).ok(),
        });
        let first = known
            .partition_point(|event| Some(event.time) < since)
            .max(known.len().saturating_sub(tail as usize));
        let (host, selector) = (cluster.host.clone(), selector.clone());
        let recent = cluster.answers(known[first..].to_vec());
        Ok(Self { api: api.clone(), host, selector, recent, known })
    }
}

#[async_trait(?Send)]
impl LineStream<Event> for Events {
    fn recent(&self) -> &Partial<OnHost<Event>> {
        &self.recent
    }

    async fn follow(&self, each: LineSink<'_, Event>) -> Error {
        let key = |event: &Event| (event.time, event.replica.clone(), event.message.clone());
        let mut known: HashSet<_> = self.known.iter().map(key).collect();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = match with_retries(|| all(&self.api, &self.selector)).await {
                Ok(now) => now,
                Err(failure) => return HostFailure::new(&self.host, failure).into(),
            };
            let before = std::mem::replace(&mut known, now.iter().map(key).collect());
            for value in now.into_iter().filter(|event| !before.contains(&key(event))) {
                each(Ok(OnHost { host: self.host.clone(), value }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_of_the_service_with_the_longest_name_that_fits() {
        let services =
            ["shop.web.web", "shop.web.worker", "shop.db"].map(|name| name.parse().unwrap()).into();
        let of = |kind: &str, name: &str| {
            let object = InvolvedObject { kind: kind.into(), name: name.into() };
            service_of(&object, &services).map(ToString::to_string).unwrap_or_default()
        };
        assert_eq!(of("Pod", "shop-web-5d8f7-x2x4z"), "shop.web.web");
        assert_eq!(of("Pod", "shop-web-worker-x2x4z"), "shop.web.worker");
        assert_eq!(of("Pod", "shop-db-0"), "shop.db");
        assert_eq!(of("Deployment", "shop-web-other"), "");
        assert_eq!(of("Pod", "shop-dbx-0"), "");
    }
}
