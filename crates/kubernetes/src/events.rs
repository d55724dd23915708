//! What the cluster tells of a service's objects, with what the ledger tells of its commands.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use cutover_backend::{Error, HostFailure, LineSink, LineStream, OnHost, Partial};
use cutover_protocol::Failure;
use cutover_protocol::agent::Since;
use cutover_protocol::report::{Event, HistoryEntry, Outcome};
use cutover_spec::{Host, ReplicaName, Selector, ServiceName};
use jiff::Timestamp;
use serde_json::Value;

use crate::api::{Api, Kind};
use crate::follow::patiently;
use crate::ledger::Ledger;
use crate::logs::Masks;
use crate::pods::{text, time};
use crate::workload::Workload;
use crate::{Cluster, names};

const LOOKOUT: Duration = Duration::from_secs(1);

fn when(event: &Value) -> Timestamp {
    let times =
        [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]];
    times.into_iter().find_map(time).unwrap_or_default()
}

/// Oldest first.
pub async fn of_object(api: &Api, uid: &str) -> Result<Vec<Value>, Failure> {
    let mut events =
        api.list_by(Kind::Event, "fieldSelector", &format!("involvedObject.uid={uid}")).await?;
    events.sort_by_key(when);
    Ok(events)
}

/// An event has no labels, and its object may have gone. Controllers add to a workload's name.
fn concerned<'a>(event: &Value, services: &'a BTreeSet<ServiceName>) -> Option<&'a ServiceName> {
    let name = text(&event["involvedObject"]["name"]);
    let most_added = match text(&event["involvedObject"]["kind"]) {
        "Pod" => 2,
        "ReplicaSet" | "Job" => 1,
        _ => 0,
    };
    let rest = |service: &ServiceName| name.strip_prefix(&names::of_service(service));
    let fits = |rest: &str| {
        rest.is_empty() || (rest.starts_with('-') && rest.matches('-').count() <= most_added)
    };
    services.iter().filter(|it| rest(it).is_some_and(fits)).min_by_key(|it| rest(it).map(str::len))
}

/// `FailedScheduling` as `failed_scheduling`.
fn word(reason: &str) -> String {
    let letters = reason
        .chars()
        .flat_map(|c| [c.is_uppercase().then_some('_'), Some(c.to_ascii_lowercase())]);
    letters.flatten().collect::<String>().trim_start_matches('_').to_owned()
}

fn of_entry(
    service: &ServiceName,
    HistoryEntry { intent, revision, outcome, reason, .. }: &HistoryEntry,
) -> Event {
    let revision = revision.as_ref().map(|it| format!(" of rev={it}")).unwrap_or_default();
    let outcome = if *outcome == Outcome::Running {
        "began".to_owned()
    } else {
        word(&format!("{outcome:?}"))
    };
    let reason = reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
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
    let ledgers = format!("{}={}", names::KIND, names::LEDGER);
    let (events, maps, workloads, masks) = tokio::try_join!(
        api.list(Kind::Event, ""),
        api.list(Kind::ConfigMap, &ledgers),
        Workload::all(api, names::GROUP),
        Masks::fetch(api, selector),
    )?;
    let services =
        maps.iter().chain(workloads.iter().map(|it| &it.body)).filter_map(names::owner).collect();
    let told = events.iter().filter_map(|event| {
        let object = &event["involvedObject"];
        Some(Event {
            time: when(event),
            service: Some(concerned(event, &services).filter(|it| selector.matches(it))?.clone()),
            replica: (object["kind"] == "Pod")
                .then(|| ReplicaName::observed(text(&object["name"]))),
            kind: word(text(&event["reason"])),
            message: masks.redactor.apply(text(&event["message"]).trim_end().to_owned()),
        })
    });
    let mut all: Vec<_> = told.collect();
    for map in &maps {
        if let Some(service) = names::owner(map).filter(|it| selector.matches(it)) {
            all.extend(Ledger::read(map)?.history.iter().map(|entry| of_entry(&service, entry)));
        }
    }
    all.sort_by_key(|it| it.time);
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
            .partition_point(|it| Some(it.time) < since)
            .max(known.len().saturating_sub(tail as usize));
        let (host, selector) = (cluster.host.clone(), selector.clone());
        Ok(Self {
            api: api.clone(),
            host,
            selector,
            recent: cluster.tag(known[first..].to_vec()),
            known,
        })
    }
}

#[async_trait(?Send)]
impl LineStream<Event> for Events {
    fn recent(&self) -> &Partial<OnHost<Event>> {
        &self.recent
    }

    async fn follow(&self, each: LineSink<'_, Event>) -> Error {
        let key = |it: &Event| (it.time, it.replica.clone(), it.message.clone());
        let mut known: HashSet<_> = self.known.iter().map(key).collect();
        loop {
            tokio::time::sleep(LOOKOUT).await;
            let now = match patiently(|| all(&self.api, &self.selector)).await {
                Ok(now) => now,
                Err(failure) => return HostFailure::new(&self.host, failure).into(),
            };
            let before = std::mem::replace(&mut known, now.iter().map(key).collect());
            for value in now.into_iter().filter(|it| !before.contains(&key(it))) {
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
            ["shop.web.web", "shop.web.worker", "shop.db"].map(|it| it.parse().unwrap()).into();
        let of = |kind: &str, name: &str| {
            let event = serde_json::json!({"involvedObject": {"kind": kind, "name": name}});
            concerned(&event, &services).map(ToString::to_string).unwrap_or_default()
        };
        assert_eq!(of("Pod", "shop-web-5d8f7-x2x4z"), "shop.web.web");
        assert_eq!(of("Pod", "shop-web-worker-x2x4z"), "shop.web.worker");
        assert_eq!(of("Pod", "shop-db-0"), "shop.db");
        assert_eq!(of("Deployment", "shop-web-other"), "");
        assert_eq!(of("Pod", "shop-dbx-0"), "");
    }
}
