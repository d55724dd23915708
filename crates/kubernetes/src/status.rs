//! What runs, and what has been done. Neither needs a Secret, unless an accessory is to be compared.

use std::collections::{BTreeMap, BTreeSet};

use cutover_backend::{HistoryRecord, OnHost};
use cutover_protocol::report::{Health, ReplicaState, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, Labels, Schedule, Secret, Selector, Service, ServiceName};
use jiff::Timestamp;
use serde_json::Value;

use crate::api::{Api, Kind};
use crate::found::Found;
use crate::ledger::Ledger;
use crate::pods::{Pod, text, time};
use crate::release::Release;
use crate::workload::Workload;
use crate::{Cluster, classes, lease, names};

fn ledgers() -> String {
    format!("{}={}", names::KIND, names::LEDGER)
}

fn is_of(object: &Value, service: &ServiceName) -> bool {
    names::owner(object).as_ref() == Some(service)
}

async fn holder(
    api: &Api,
    leases: &[Value],
    service: &ServiceName,
) -> Result<Option<String>, Failure> {
    lease::holder(api, leases.iter().find(|lease| is_of(lease, service))).await
}

/// What leads to the pods of all services.
struct Network {
    services: Vec<Value>,
    ingresses: Vec<Value>,
    /// None where they may not be read.
    classes: Option<Vec<Value>>,
}

impl Network {
    async fn fetch(api: &Api) -> Result<Self, Failure> {
        let (services, ingresses, classes) = tokio::try_join!(
            api.list(Kind::Service, names::GROUP),
            api.list(Kind::Ingress, names::GROUP),
            api.list_if_allowed(Kind::IngressClass),
        )?;
        Ok(Self { services, ingresses, classes })
    }

    /// Why nothing reaches a service's pods, however well they are. It should have objects of `kinds`.
    fn trouble(&self, service: &ServiceName, kinds: &[String]) -> Option<Failure> {
        for (kind, all) in [(Kind::Service, &self.services), (Kind::Ingress, &self.ingresses)] {
            if kinds.contains(&kind.to_string()) && !all.iter().any(|it| is_of(it, service)) {
                let message = format!("its {kind} was deleted; a deploy makes it again");
                return Some(Failure::new(Code::Degraded, message));
            }
        }
        let ingress = self.ingresses.iter().find(|ingress| is_of(ingress, service))?;
        // One with no class may be served by a controller that takes all.
        ingress["spec"]["ingressClassName"].as_str()?;
        let failure = classes::unserved(ingress, self.classes.as_ref()?)?;
        Some(Failure { code: Code::Degraded, ..failure })
    }
}

impl Cluster {
    /// Those that run or have a history.
    pub(crate) async fn services(
        &self,
        selector: &Selector,
    ) -> Result<BTreeSet<ServiceName>, Failure> {
        if let Selector::Exactly(name) = selector {
            return Ok([name.clone()].into());
        }
        Ok(self.statuses(selector, &[]).await?.into_iter().map(|it| it.service).collect())
    }

    pub(crate) async fn statuses(
        &self,
        selector: &Selector,
        accessories: &[Service],
    ) -> Result<Vec<ServiceStatus>, Failure> {
        let (api, ledgers) = (self.api().await?, ledgers());
        let (maps, workloads, pods, leases) = tokio::try_join!(
            api.list(Kind::ConfigMap, &ledgers),
            Workload::all(api, names::GROUP),
            Pod::all(api, names::GROUP),
            api.list(Kind::Lease, names::GROUP),
        )?;
        let network = Network::fetch(api).await?;
        let owners =
            maps.iter().chain(workloads.iter().map(|it| &it.body)).filter_map(names::owner);
        let mut statuses = Vec::new();
        for service in owners.filter(|it| selector.matches(it)).collect::<BTreeSet<_>>() {
            let ledger = maps.iter().find(|it| is_of(it, &service)).map(Ledger::read).transpose();
            let found = Found {
                ledger: ledger.clone().unwrap_or_default().unwrap_or_default(),
                releases: BTreeMap::new(),
                workloads: workloads
                    .iter()
                    .filter(|it| is_of(&it.body, &service))
                    .cloned()
                    .collect(),
                pods: pods.iter().filter(|it| is_of(&it.0, &service)).cloned().collect(),
            };
            let mut status =
                found.status(&service, holder(api, &leases, &service).await?, ledger.err());
            if let Some(record) = found.ledger.current().filter(|record| !record.is_stopped)
                && status.trouble.is_none()
                && let Some(trouble) = network.trouble(&service, &record.network)
            {
                status.trouble = Some(trouble);
                if status.health == Health::Healthy {
                    status.health = Health::Degraded;
                }
            }
            if let Some(file) = accessories.iter().find(|it| it.name == service) {
                status.differences = self.differences(file, &found.ledger).await?;
            }
            if status.is_deployed || status.trouble.is_some() || !found.workloads.is_empty() {
                statuses.push(status);
            }
        }
        Ok(statuses)
    }

    /// The secrets that the file only names count as unchanged.
    async fn differences(&self, file: &Service, ledger: &Ledger) -> Result<Vec<String>, Failure> {
        let Some(current) = ledger.current() else { return Ok(Vec::new()) };
        let secret = match self
            .api()
            .await?
            .get(Kind::Secret, &names::of_revision(&file.name, &current.revision))
            .await
        {
            Err(failure) if failure.code == Code::ClusterDenied => None,
            secret => secret?,
        };
        let Some(running) = secret.as_ref().and_then(Release::read) else { return Ok(Vec::new()) };
        let mut template = file.template.clone();
        for key in file.secret_sources.keys() {
            let value = running.template.secrets.get(key).cloned();
            template.secrets.insert(key.clone(), value.unwrap_or_else(|| Secret::new("")));
        }
        Ok(running.differences(&Release {
            pinned: running.pinned.clone(),
            ..Release::of(file, template, None)
        }))
    }

    pub(crate) async fn records(&self, selector: &Selector) -> Result<Vec<HistoryRecord>, Failure> {
        let (api, ledgers) = (self.api().await?, ledgers());
        let (maps, leases) = tokio::try_join!(
            api.list(Kind::ConfigMap, &ledgers),
            api.list(Kind::Lease, names::GROUP)
        )?;
        let mut entries = Vec::new();
        for map in &maps {
            let Some(service) = names::owner(map).filter(|it| selector.matches(it)) else {
                continue;
            };
            let mut ledger = Ledger::read(map)?;
            if holder(api, &leases, &service).await?.is_none() {
                ledger.close_history();
            }
            for entry in ledger.history {
                entries.push(OnHost { host: self.host.clone(), value: (service.clone(), entry) });
            }
        }
        Ok(HistoryRecord::merge(entries))
    }

    /// A place after every release of the group, since `group rollback` compares its members'.
    pub(crate) async fn next_sequence_in(&self, group: &Group) -> Result<u64, Failure> {
        let mut members = Vec::new();
        for map in self.api().await?.list(Kind::ConfigMap, &ledgers()).await? {
            // Another member's damaged ledger must not stop this one's deploy.
            if names::owner(&map).is_some_and(|owner| owner.group == *group)
                && let Ok(ledger) = Ledger::read(&map)
            {
                members.push(Found {
                    ledger,
                    releases: BTreeMap::new(),
                    workloads: Vec::new(),
                    pods: Vec::new(),
                });
            }
        }
        Ok(crate::commands::next_sequence(&members))
    }
}

impl Found {
    /// A workload of rendered manifests has no ledger, and speaks for itself.
    pub fn status(
        &self,
        service: &ServiceName,
        locked_by: Option<String>,
        damage: Option<Failure>,
    ) -> ServiceStatus {
        let current = self.ledger.current();
        let is_current = |it: &&Workload| it.revision() == current.map(|it| it.revision.clone());
        let workload = self.workloads.iter().find(is_current).or(self.workloads.first());
        let is_first = current.is_none()
            && workload
                .and_then(Workload::revision)
                .is_some_and(|it| self.ledger.record(&it).is_some());
        let revision = current
            .map(|it| it.revision.clone())
            .or(workload.filter(|_| !is_first).and_then(Workload::revision));
        let is_halted = workload.is_some_and(Workload::is_halted);
        let is_daemon = workload.is_some_and(|it| it.kind == Kind::DaemonSet);
        let desired = match (workload, current) {
            (Some(it), _) if is_daemon || !current.is_some_and(|it| it.is_stopped) => {
                it.counts().wanted
            }
            (_, current) => current.map_or(0, |it| it.replicas),
        };
        let pods = self.pods.iter().filter(|it| !it.is_job() && !it.has_ended());
        let replicas: Vec<_> =
            pods.zip(1..).map(|(pod, index)| pod.status(index, service.is_accessory())).collect();
        let live = replicas.iter().filter(|it| it.state == ReplicaState::Ready).count() as u32;
        let trouble =
            damage.or_else(|| self.trouble(workload, is_first).filter(|_| locked_by.is_none()));
        let cron = workload.filter(|it| it.kind == Kind::CronJob).map(|it| &it.body["spec"]);
        let schedule = cron.map(|it| Schedule {
            cron: text(&it["schedule"]).into(),
            timezone: text(&it["timeZone"]).into(),
        });
        let is_run = |it: &&Pod| it.is_job() && it.revision().is_some() && cron.is_some();
        let run = self.pods.iter().rfind(is_run);
        let has_failed = |run: &Pod| {
            run.phase() == "Failed"
                || run.unschedulable().is_some()
                || run.containers().any(|container| container.pull_fault().is_some())
        };
        let own = workload.map(|it| &it.body["metadata"]["labels"]).cloned().unwrap_or_default();
        let mut labels: Labels = serde_json::from_value(own).unwrap_or_default();
        labels.retain(|key, _| !key.starts_with("cutover."));
        ServiceStatus {
            is_deployed: revision.is_some(),
            revision: revision.filter(|_| !service.is_accessory()),
            image: workload
                .and_then(|it| text(&it.pod()["spec"]["containers"][0]["image"]).parse().ok()),
            live,
            desired,
            declared: current.filter(|_| !is_daemon).map_or(desired, |it| it.declared),
            health: match live {
                0 if is_halted && current.is_none_or(|it| it.is_stopped || it.replicas == 0) => {
                    Health::Stopped
                }
                0 if run.is_some_and(has_failed) => Health::Degraded,
                0 if cron.is_some() => Health::Idle,
                0 => Health::Down,
                _ if live < desired || trouble.is_some() => Health::Degraded,
                _ => Health::Healthy,
            },
            locked_by,
            kept: self.ledger.kept(),
            previous: cutover_plan::revision::to_roll_back_to(&self.ledger.held(|_| false)),
            replicas,
            next_run: schedule
                .filter(|_| !is_halted)
                .and_then(|it| it.next_after(Timestamp::now())),
            last_run: run.map(|pod| {
                let began = time(&pod.0["metadata"]["creationTimestamp"]).unwrap_or_default();
                let exit = pod.containers().find_map(|it| it.exit());
                format!("started at {began:.0}, {}", exit.as_deref().unwrap_or("running"))
            }),
            volumes: current.map(|it| it.volumes.clone()).unwrap_or_default(),
            trouble,
            labels,
            ..ServiceStatus::absent(service.clone())
        }
    }

    fn trouble(&self, workload: Option<&Workload>, is_first: bool) -> Option<Failure> {
        let message = match (
            workload,
            self.unsettled().or(workload.filter(|_| is_first).and_then(Workload::revision)),
        ) {
            (None, _) => self
                .ledger
                .current()
                .map(|_| "its workload was deleted; a deploy makes it again".to_owned())?,
            (_, Some(other)) => {
                format!("a change to rev={other} was never finished; deploy again, or roll back")
            }
            (Some(workload), None) => format!("no pod can be created: {}", workload.refusal()?),
        };
        Some(Failure::new(Code::Degraded, message))
    }
}
