//! Holds what is known of the hosts, and applies their updates as they arrive.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cutover_backend::watch::{HostUpdate, WatchUpdate};
use cutover_backend::{HistoryRecord, OnHost};
use cutover_protocol::Failure;
use cutover_protocol::charts::Charts;
use cutover_protocol::rollout::{KEPT, Rollout};
use cutover_protocol::status::{Event, HistoryEntry, ServiceStatus};
use cutover_spec::{Host, Selector, Service, ServiceName};
use jiff::Timestamp;

use crate::colors::Colors;

/// For each host.
const MAX_EVENTS: usize = 1000;

pub struct FleetState {
    pub hosts: Vec<Host>,
    /// What the files say should run.
    pub(crate) declared: BTreeMap<ServiceName, ServiceInfo>,
    pub(crate) is_cluster: bool,
    /// Describes each host that a hook has taken out and not put back.
    pub still_out: Vec<String>,
    pub(crate) colors: Colors,
    installations: BTreeMap<(Host, usize), Installation>,
}

/// A service's hosts, needs, routes and volumes. Unlike its file, it holds no secret.
#[derive(Clone, Default)]
pub struct ServiceInfo {
    pub hosts: Vec<Host>,
    /// Directly or through others.
    pub needs: BTreeSet<ServiceName>,
    pub routes: Vec<String>,
    pub volumes: Vec<String>,
}

#[derive(Clone, Default)]
pub enum Reachability {
    #[default]
    Connecting,
    Answering,
    Lost {
        since: Timestamp,
        failure: Failure,
    },
}

/// One installation of cutover on a host. Its last state is kept while it is unreachable.
#[derive(Default)]
struct Installation {
    reachability: Reachability,
    statuses: Vec<ServiceStatus>,
    history: Vec<(ServiceName, HistoryEntry)>,
    charts: BTreeMap<ServiceName, Charts>,
    rollouts: BTreeMap<ServiceName, BTreeMap<Timestamp, Rollout>>,
    events: VecDeque<Event>,
}

/// A service's status on one host.
pub struct HostStatus<'a> {
    pub host: &'a Host,
    pub status: &'a ServiceStatus,
    /// The host no longer answers.
    pub is_stale: bool,
}

impl Installation {
    fn is_lost(&self) -> bool {
        matches!(self.reachability, Reachability::Lost { .. })
    }
}

/// `web2` comes before `web10`.
fn natural_sort_key(host: &Host) -> Vec<(usize, Vec<u8>)> {
    let runs =
        host.name().as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec()))
        .collect()
}

impl FleetState {
    pub fn new(mut hosts: Vec<Host>, files: &[&Service], selector: &Selector) -> Self {
        hosts.sort_by_cached_key(natural_sort_key);
        let info = |file: &&Service| {
            let info = ServiceInfo {
                hosts: file.hosts.iter().filter(|host| hosts.contains(host)).cloned().collect(),
                needs: file.membership.needs.clone(),
                routes: file.template.routes(),
                volumes: file.template.volumes(),
            };
            (file.name.clone(), info)
        };
        Self {
            declared: files.iter().filter(|file| selector.matches(&file.name)).map(info).collect(),
            is_cluster: files.iter().any(|file| file.kubernetes.is_some()),
            hosts,
            still_out: Vec::new(),
            colors: Colors::default(),
            installations: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, WatchUpdate { host, installation, news }: WatchUpdate) {
        let state = self.installations.entry((host, installation)).or_default();
        let now = Timestamp::now();
        match news {
            HostUpdate::Statuses(statuses) => {
                for status in &statuses {
                    self.colors.assign_running(status);
                }
                (state.reachability, state.statuses) = (Reachability::Answering, statuses);
            }
            HostUpdate::Lost(failure) => {
                let since = if let Reachability::Lost { since, .. } = state.reachability {
                    since
                } else {
                    now
                };
                state.reachability = Reachability::Lost { since, failure };
            }
            HostUpdate::History(history) => {
                self.colors.assign_history(&history);
                // A service that is deleted loses its history.
                let is_in = |entries: &[(ServiceName, HistoryEntry)], name: &ServiceName| {
                    entries.iter().any(|entry| entry.0 == *name)
                };
                let is_deleted = |name: &_| is_in(&state.history, name) && !is_in(&history, name);
                state.rollouts.retain(|name, _| !is_deleted(name));
                state.history = history;
            }
            HostUpdate::Charts(service, points) => {
                state.charts.entry(service).or_default().extend(points, now.as_second());
            }
            HostUpdate::Rollout(service, rollout) => {
                let known = state.rollouts.entry(service).or_default();
                known.insert(rollout.intent.time, *rollout);
                let oldest = known.values().map(|rollout| rollout.intent.position()).min();
                if known.len() > KEPT
                    && let Some(oldest) = oldest
                {
                    known.remove(&oldest.time);
                }
            }
            HostUpdate::Event(event) => {
                // A restarted watch repeats the recent events.
                let mut later =
                    state.events.iter().rev().take_while(|known| known.time >= event.time);
                if later.any(|known| *known == event) {
                    return;
                }
                state.events.push_back(event);
                state.events.drain(..state.events.len().saturating_sub(MAX_EVENTS));
            }
        }
    }

    fn on_host<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a Installation> + use<'a> {
        let keys = (host.clone(), 0)..=(host.clone(), usize::MAX);
        self.installations.range(keys).map(|(_, state)| state)
    }

    /// In the order of the hosts.
    fn all(&self) -> impl Iterator<Item = (&Host, &Installation)> {
        self.hosts.iter().flat_map(|host| self.on_host(host).map(move |state| (host, state)))
    }

    pub fn reachability(&self, host: &Host) -> Reachability {
        let worst = self.on_host(host).max_by_key(|state| match state.reachability {
            Reachability::Answering => 0,
            Reachability::Connecting => 1,
            Reachability::Lost { .. } => 2,
        });
        worst.map(|state| state.reachability.clone()).unwrap_or_default()
    }

    pub(crate) fn answers(&self, host: &Host) -> bool {
        matches!(self.reachability(host), Reachability::Answering)
    }

    /// Some host has neither answered nor failed yet.
    pub fn is_connecting(&self) -> bool {
        self.hosts.iter().any(|host| matches!(self.reachability(host), Reachability::Connecting))
    }

    pub fn host_statuses(&self) -> impl Iterator<Item = HostStatus<'_>> {
        self.all().flat_map(|(host, state)| {
            let is_stale = state.is_lost();
            state.statuses.iter().map(move |status| HostStatus { host, status, is_stale })
        })
    }

    pub(crate) fn host_statuses_of<'a>(&'a self, name: &ServiceName) -> Vec<HostStatus<'a>> {
        self.host_statuses().filter(|own| own.status.service == *name).collect()
    }

    pub(crate) fn statuses_of(&self, name: &ServiceName) -> Vec<&ServiceStatus> {
        self.host_statuses_of(name).iter().map(|own| own.status).collect()
    }

    /// Those that run, and those that the files declare.
    pub(crate) fn services(&self) -> BTreeSet<&ServiceName> {
        self.host_statuses().map(|own| &own.status.service).chain(self.declared.keys()).collect()
    }

    /// Taken from the service's file, or else from what was deployed.
    pub(crate) fn info(&self, name: &ServiceName) -> ServiceInfo {
        let deployed = || {
            let status = *self.statuses_of(name).first()?;
            Some(ServiceInfo {
                hosts: status.deployed_to.clone(),
                needs: status.needs.iter().cloned().collect(),
                routes: status.routes.clone(),
                volumes: status.volumes.clone(),
            })
        };
        self.declared.get(name).cloned().or_else(deployed).unwrap_or_default()
    }

    /// Oldest first.
    pub(crate) fn history(
        &self,
        wanted: impl Fn(&ServiceName, &HistoryEntry) -> bool,
    ) -> Vec<HistoryRecord> {
        let wanted = &wanted;
        let entries = self.all().flat_map(|(host, state)| {
            let own = state.history.iter().filter(move |(service, entry)| wanted(service, entry));
            own.map(|value| OnHost { host: host.clone(), value: value.clone() })
        });
        HistoryRecord::merge(entries.collect())
    }

    pub(crate) fn charts(&self, name: &ServiceName) -> Vec<(&Host, &Charts)> {
        self.all().filter_map(|(host, state)| Some((host, state.charts.get(name)?))).collect()
    }

    /// Each with its host, and whether that is unreachable.
    pub(crate) fn rollouts<'a>(
        &'a self,
        name: &'a ServiceName,
    ) -> impl Iterator<Item = (&'a Host, &'a Rollout, bool)> {
        self.all().flat_map(move |(host, state)| {
            let own = state.rollouts.get(name).into_iter().flat_map(BTreeMap::values);
            own.map(move |rollout| (host, rollout, state.is_lost()))
        })
    }

    pub(crate) fn events(&self) -> impl Iterator<Item = (&Host, &Event)> {
        self.all().flat_map(|(host, state)| state.events.iter().map(move |event| (host, event)))
    }
}
