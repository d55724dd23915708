//! From an entrance and a host name to a service, and from a service to a target.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cutover_spec::{ConnectionLimits, Handling, Listen, ServiceName};
use cutover_wire::proxy::{Https, Route};

use super::{Meter, Placement, Target, TargetId, Trial};

/// How a client came in, which bounds what it can reach.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entrance {
    Public(Listen),
    /// Through a gateway, to this service alone.
    Internal(Box<ServiceName>),
}

#[derive(Default)]
pub struct Table {
    public: BTreeMap<Listen, Names>,
    internal: HashMap<ServiceName, Arc<Service>>,
    /// The services that each address for metrics tells of.
    measured: BTreeMap<Listen, Vec<Arc<Service>>>,
    has_trials: bool,
    has_https: bool,
}

#[derive(Default)]
struct Names {
    exact: HashMap<String, Arc<Service>>,
    /// Each key starts with its dot.
    suffixes: HashMap<String, Arc<Service>>,
    any: Option<Arc<Service>>,
    by_service: HashMap<ServiceName, Arc<Service>>,
    limits: Option<ConnectionLimits>,
}

pub struct Service {
    pub targets: Vec<Arc<Target>>,
    pub hold: Duration,
    pub handling: Handling,
    pub meter: Arc<Meter>,
    pub trial: Option<Arc<Trial>>,
    pub is_withdrawn: bool,
    pub https: Option<Https>,
}

impl Table {
    pub fn insert(&mut self, route: &Route, service: &Arc<Service>) {
        self.internal.insert(route.service.clone(), service.clone());
        self.has_trials |= service.trial.is_some();
        if let Some(listen) = route.handling.metrics {
            self.measured.entry(listen).or_default().push(service.clone());
        }
        self.has_https |= service.https.is_some();
        route.listens().for_each(|listen| self.insert_on(listen, route, service));
    }

    pub fn has_https(&self) -> bool {
        self.has_https
    }

    fn insert_on(&mut self, listen: Listen, route: &Route, service: &Arc<Service>) {
        let names = self.public.entry(listen).or_default();
        let limits = route.handling.connection;
        names.limits = Some(names.limits.map_or(limits, |others| others.widest(limits)));
        names.by_service.insert(route.service.clone(), service.clone());
        for host in &route.hosts {
            match host.strip_prefix('*') {
                Some("") => names.any.replace(service.clone()),
                Some(suffix) => names.suffixes.insert(suffix.to_owned(), service.clone()),
                None => names.exact.insert(host.clone(), service.clone()),
            };
        }
    }

    pub fn trial(&self, entrance: &Entrance, host: &str) -> Option<&Arc<Trial>> {
        if self.has_trials { self.find(entrance, host)?.trial.as_ref() } else { None }
    }

    pub fn limits(&self, entrance: &Entrance) -> ConnectionLimits {
        let limits = match entrance {
            Entrance::Public(listen) => self.public.get(listen).and_then(|names| names.limits),
            Entrance::Internal(name) => self.internal.get(name).map(|it| it.handling.connection),
        };
        limits.unwrap_or_default()
    }

    /// None unless the entrance is an address for metrics.
    pub fn measured(&self, entrance: &Entrance) -> Option<&[Arc<Service>]> {
        let Entrance::Public(listen) = entrance else { return None };
        self.measured.get(listen).map(Vec::as_slice)
    }

    /// A service of a public listener, whatever its host names.
    pub fn named(&self, listen: Listen, name: &ServiceName) -> Option<&Service> {
        self.public.get(&listen)?.by_service.get(name).map(Arc::as_ref)
    }

    /// `host` is the value of a `Host` header.
    pub fn find(&self, entrance: &Entrance, host: &str) -> Option<&Service> {
        let names = match entrance {
            Entrance::Public(listen) => self.public.get(listen)?,
            Entrance::Internal(service) => return self.internal.get(service).map(Arc::as_ref),
        };
        let name = bare_name(host);
        let longest_suffix =
            || name.match_indices('.').find_map(|(dot, _)| names.suffixes.get(&name[dot..]));
        names.exact.get(&*name).or_else(longest_suffix).or(names.any.as_ref()).map(Arc::as_ref)
    }
}

impl Service {
    /// The least busy target, and among equals the one whose turn is longest ago. One that has just
    /// failed comes last, since it would always be the least busy.
    pub fn choose(
        &self,
        placement: &Placement,
        except: &[TargetId],
        now: Instant,
    ) -> Option<&Arc<Target>> {
        self.sides(placement).into_iter().find_map(|side| {
            side.iter().filter(|target| !except.contains(&target.id)).min_by_key(|target| {
                (target.is_avoided(now), target.in_flight(), target.last_turn())
            })
        })
    }

    /// How many targets a request may try.
    pub fn choices(&self, placement: &Placement) -> usize {
        self.sides(placement).iter().map(|side| side.len()).sum()
    }

    /// Those of the trial too.
    pub fn all_targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.targets.iter().chain(self.trial.iter().flat_map(|trial| &trial.targets))
    }
}

pub fn bare_name(host: &str) -> Cow<'_, str> {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => name,
        _ => host,
    };
    let name = name.strip_suffix('.').unwrap_or(name);
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_its_port_its_final_dot_and_its_case() {
        for (host, name) in [
            ("a.test", "a.test"),
            ("A.Test.:8080", "a.test"),
            ("a.test:", "a.test"),
            ("[::1]", "[::1]"),
            ("[::1]:80", "[::1]"),
            ("", ""),
        ] {
            assert_eq!(bare_name(host), name);
        }
    }
}
