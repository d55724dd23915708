//! All that is known of the hosts, as their news come in.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cutover_backend::watch::{HostUpdate, WatchUpdate};
use cutover_backend::{HistoryRecord, OnHost};
use cutover_protocol::Failure;
use cutover_protocol::charts::Charts;
use cutover_protocol::report::{Event, HistoryEntry, ServiceStatus};
use cutover_protocol::rollout::{KEPT, Rollout};
use cutover_spec::{Host, Selector, Service, ServiceName};
use jiff::Timestamp;

use crate::shades::Shades;

/// Of each host.
const MAX_EVENTS: usize = 1000;

pub struct Board {
    pub hosts: Vec<Host>,
    /// What the files say should run.
    pub(crate) declared: BTreeMap<ServiceName, Outline>,
    pub(crate) is_cluster: bool,
    /// Hosts that a step has taken out and not put back, in words.
    pub still_out: Vec<String>,
    pub(crate) shades: Shades,
    sources: BTreeMap<(Host, usize), Source>,
}

/// What a service is tied to. It holds no secret, where its file does.
#[derive(Clone, Default)]
pub struct Outline {
    pub hosts: Vec<Host>,
    /// Directly or through others.
    pub needs: BTreeSet<ServiceName>,
    pub routes: Vec<String>,
    pub volumes: Vec<String>,
}

#[derive(Clone, Default)]
pub enum Contact {
    #[default]
    Connecting,
    Answering,
    Lost {
        since: Timestamp,
        failure: Failure,
    },
}

/// One installation. What it said last stays while it is lost.
#[derive(Default)]
struct Source {
    contact: Contact,
    statuses: Vec<ServiceStatus>,
    history: Vec<(ServiceName, HistoryEntry)>,
    charts: BTreeMap<ServiceName, Charts>,
    rollouts: BTreeMap<ServiceName, BTreeMap<Timestamp, Rollout>>,
    events: VecDeque<Event>,
}

/// What one host has of a service.
pub struct Presence<'a> {
    pub host: &'a Host,
    pub status: &'a ServiceStatus,
    /// The host no longer answers.
    pub is_stale: bool,
}

impl Source {
    fn is_lost(&self) -> bool {
        matches!(self.contact, Contact::Lost { .. })
    }
}

/// `web2` comes before `web10`.
fn in_natural_order(host: &Host) -> Vec<(usize, Vec<u8>)> {
    let runs =
        host.name().as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec()))
        .collect()
}

impl Board {
    pub fn new(mut hosts: Vec<Host>, files: &[&Service], selector: &Selector) -> Self {
        hosts.sort_by_cached_key(in_natural_order);
        let outline = |file: &&Service| {
            let outline = Outline {
                hosts: file.hosts.iter().filter(|it| hosts.contains(it)).cloned().collect(),
                needs: file.membership.needs.clone(),
                routes: file.template.routes(),
                volumes: file.template.volumes(),
            };
            (file.name.clone(), outline)
        };
        Self {
            declared: files.iter().filter(|it| selector.matches(&it.name)).map(outline).collect(),
            is_cluster: files.iter().any(|file| file.kubernetes.is_some()),
            hosts,
            still_out: Vec::new(),
            shades: Shades::default(),
            sources: BTreeMap::new(),
        }
    }

    pub fn see(&mut self, WatchUpdate { host, installation, news }: WatchUpdate) {
        let (source, now) =
            (self.sources.entry((host, installation)).or_default(), Timestamp::now());
        match news {
            HostUpdate::Statuses(statuses) => {
                statuses.iter().for_each(|status| self.shades.meet_running(status));
                (source.contact, source.statuses) = (Contact::Answering, statuses);
            }
            HostUpdate::Lost(failure) => {
                let since =
                    if let Contact::Lost { since, .. } = source.contact { since } else { now };
                source.contact = Contact::Lost { since, failure };
            }
            HostUpdate::History(history) => {
                self.shades.meet_past(&history);
                // A service that is deleted loses its history.
                let is_in = |all: &[(ServiceName, HistoryEntry)], name: &ServiceName| {
                    all.iter().any(|it| it.0 == *name)
                };
                source
                    .rollouts
                    .retain(|name, _| is_in(&history, name) || !is_in(&source.history, name));
                source.history = history;
            }
            HostUpdate::Charts(service, points) => {
                source.charts.entry(service).or_default().extend(points, now.as_second());
            }
            HostUpdate::Rollout(service, rollout) => {
                let known = source.rollouts.entry(service).or_default();
                known.insert(rollout.intent.time, *rollout);
                let oldest = known.values().map(|rollout| rollout.intent.position()).min();
                if let Some(oldest) = oldest.filter(|_| known.len() > KEPT) {
                    known.remove(&oldest.time);
                }
            }
            HostUpdate::Event(event) => {
                // A watch that begins anew tells the recent ones again.
                let mut later = source.events.iter().rev().take_while(|it| it.time >= event.time);
                if later.any(|it| *it == event) {
                    return;
                }
                source.events.push_back(event);
                source.events.drain(..source.events.len().saturating_sub(MAX_EVENTS));
            }
        }
    }

    fn sources_of<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a Source> + use<'a> {
        self.sources.range((host.clone(), 0)..=(host.clone(), usize::MAX)).map(|(_, it)| it)
    }

    /// In the order of the hosts.
    fn all(&self) -> impl Iterator<Item = (&Host, &Source)> {
        self.hosts.iter().flat_map(|host| self.sources_of(host).map(move |source| (host, source)))
    }

    pub fn contact(&self, host: &Host) -> Contact {
        let worst = self.sources_of(host).max_by_key(|source| match source.contact {
            Contact::Answering => 0,
            Contact::Connecting => 1,
            Contact::Lost { .. } => 2,
        });
        worst.map(|source| source.contact.clone()).unwrap_or_default()
    }

    pub(crate) fn answers(&self, host: &Host) -> bool {
        matches!(self.contact(host), Contact::Answering)
    }

    /// Some host has neither answered nor failed yet.
    pub fn is_connecting(&self) -> bool {
        self.hosts.iter().any(|host| matches!(self.contact(host), Contact::Connecting))
    }

    pub fn presences(&self) -> impl Iterator<Item = Presence<'_>> {
        self.all().flat_map(|(host, source)| {
            let is_stale = source.is_lost();
            source.statuses.iter().map(move |status| Presence { host, status, is_stale })
        })
    }

    pub(crate) fn presences_of<'a>(&'a self, name: &ServiceName) -> Vec<Presence<'a>> {
        self.presences().filter(|it| it.status.service == *name).collect()
    }

    /// Those that run, and those that the files declare.
    pub(crate) fn services(&self) -> BTreeSet<&ServiceName> {
        self.presences().map(|it| &it.status.service).chain(self.declared.keys()).collect()
    }

    /// By its file, or without one, as it was deployed.
    pub(crate) fn outline(&self, name: &ServiceName) -> Outline {
        let deployed = || {
            let status = self.presences().map(|it| it.status).find(|it| it.service == *name)?;
            Some(Outline {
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
        let entries = self.all().flat_map(|(host, source)| {
            let own = source.history.iter().filter(move |(service, entry)| wanted(service, entry));
            own.map(|value| OnHost { host: host.clone(), value: value.clone() })
        });
        HistoryRecord::merge(entries.collect())
    }

    pub(crate) fn charts(&self, name: &ServiceName) -> Vec<(&Host, &Charts)> {
        self.all().filter_map(|(host, source)| Some((host, source.charts.get(name)?))).collect()
    }

    /// Each with its host, and whether that is lost.
    pub(crate) fn rollouts<'a>(
        &'a self,
        name: &'a ServiceName,
    ) -> impl Iterator<Item = (&'a Host, &'a Rollout, bool)> {
        self.all().flat_map(move |(host, source)| {
            let own = source.rollouts.get(name).into_iter().flat_map(BTreeMap::values);
            own.map(move |rollout| (host, rollout, source.is_lost()))
        })
    }

    pub(crate) fn events(&self) -> impl Iterator<Item = (&Host, &Event)> {
        self.all().flat_map(|(host, source)| source.events.iter().map(move |event| (host, event)))
    }
}
