//! From an entrance, a host name and a path to a service, and from a service to a target.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cutover_protocol::proxy::{Https, Route};
use cutover_spec::{ConnectionLimits, Listen, ProxyOptions, ServiceName};

use super::names::Names;
use super::{Mark, Meter, Miss, Placement, Relay, Rules, Target, TargetId, Trial};

/// How a client came in, which bounds what it can reach.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entrance {
    Public(Listen),
    /// Through a gateway, to this service alone.
    Internal(Box<ServiceName>),
}

#[derive(Default)]
pub struct Table {
    public: BTreeMap<Listen, Listener>,
    by_id: BTreeMap<ServiceId, Arc<Service>>,
    internal: HashMap<ServiceName, Arc<Service>>,
    /// The services that each address for metrics tells of.
    measured: BTreeMap<Listen, Vec<Arc<Service>>>,
    has_trials: bool,
    has_https: bool,
    has_prefixes: bool,
}

#[derive(Default)]
struct Listener {
    names: Names,
    /// For an HTTPS listener, the plain ones of its routes.
    plain: BTreeSet<Listen>,
    by_service: HashMap<ServiceName, Arc<Service>>,
    limits: Option<ConnectionLimits>,
}

/// Passed on from each route of a service to the next. A request that was admitted to one service,
/// under its rules, can so never end up at another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceId(pub u64);

pub struct Service {
    pub id: ServiceId,
    pub rules: Option<Arc<Rules>>,
    pub targets: Vec<Arc<Target>>,
    pub hold: Duration,
    pub options: ProxyOptions,
    pub meter: Arc<Meter>,
    pub trial: Option<Arc<Trial>>,
    pub is_withdrawn: bool,
    pub https: Option<Https>,
    pub relay: Option<Relay>,
}

impl Table {
    pub fn insert(&mut self, route: &Route, service: &Arc<Service>) {
        self.internal.insert(route.service.clone(), service.clone());
        self.by_id.insert(service.id, service.clone());
        self.has_prefixes |= !service.prefix().is_empty();
        self.has_trials |= service.trial.is_some();
        if let Some(listen) = route.options.metrics {
            self.measured.entry(listen).or_default().push(service.clone());
        }
        self.has_https |= service.https.is_some();
        route.listens().for_each(|listen| self.insert_on(listen, route, service));
    }

    pub fn has_https(&self) -> bool {
        self.has_https
    }

    fn insert_on(&mut self, listen: Listen, route: &Route, service: &Arc<Service>) {
        let listener = self.public.entry(listen).or_default();
        let limits = route.options.connection;
        listener.limits = Some(listener.limits.map_or(limits, |others| others.widest(limits)));
        listener.by_service.insert(route.service.clone(), service.clone());
        listener.plain.extend(route.listen.filter(|plain| *plain != listen));
        route.hosts.iter().for_each(|host| listener.names.insert(host, service));
    }

    pub fn get(&self, id: ServiceId) -> Option<&Service> {
        self.by_id.get(&id).map(Arc::as_ref)
    }

    pub fn internal(&self, name: &ServiceName) -> Option<&Service> {
        self.internal.get(name).map(Arc::as_ref)
    }

    pub fn trial(&self, id: ServiceId) -> Option<&Arc<Trial>> {
        if self.has_trials { self.get(id)?.trial.as_ref() } else { None }
    }

    pub fn limits(&self, entrance: &Entrance) -> ConnectionLimits {
        let limits = match entrance {
            Entrance::Public(listen) => self.public.get(listen).and_then(|it| it.limits),
            Entrance::Internal(name) => self.internal.get(name).map(|it| it.options.connection),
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
    pub fn find(&self, entrance: &Entrance, host: &str, path: &str) -> Result<&Service, Miss> {
        let listener = match entrance {
            Entrance::Public(listen) => self.public.get(listen).ok_or(Miss::Unrouted)?,
            Entrance::Internal(name) => {
                return self.internal(name).ok_or(Miss::Unrouted);
            }
        };
        let name = bare_name(host);
        if self.has_prefixes {
            self.check_plain_prefixes(listener, &name, path)?;
        }
        listener.names.find(&name, path)
    }

    /// The paths of a service without TLS do not fall to its neighbour over HTTPS.
    fn check_plain_prefixes(&self, secure: &Listener, name: &str, path: &str) -> Result<(), Miss> {
        for plain in secure.plain.iter().filter_map(|listen| self.public.get(listen)) {
            match plain.names.find(name, path) {
                Ok(it) if it.https.is_none() && !it.prefix().is_empty() => {
                    return Err(Miss::Unrouted);
                }
                Err(Miss::UnclearPath) => return Err(Miss::UnclearPath),
                _ => {}
            }
        }
        Ok(())
    }

    /// The services of a host name, the longest prefix first.
    pub fn sharing(&self, listen: Listen, host: &str) -> &[Arc<Service>] {
        self.public.get(&listen).map_or(&[], |listener| listener.names.sharing(&bare_name(host)))
    }
}

impl Service {
    /// Empty where it has all paths.
    pub fn prefix(&self) -> &str {
        self.rules.as_ref().map_or("", |rules| &rules.given.path)
    }

    /// The target that a sticky client had, while it works and is on the side that the client is due.
    pub fn marked(
        &self,
        mark: Mark,
        placement: &Placement,
        except: &[TargetId],
        now: Instant,
    ) -> Option<&Arc<Target>> {
        let side = self.sides(placement).into_iter().find(|side| !side.is_empty())?;
        let target = side.iter().find(|target| target.mark == mark)?;
        (!except.contains(&target.id) && !target.is_avoided(now)).then_some(target)
    }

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

    /// How many targets of this host a request may try.
    pub fn choices(&self, placement: &Placement) -> usize {
        self.sides(placement).iter().map(|side| side.len()).sum()
    }

    /// Those of the trial too, and the other hosts.
    pub fn all_targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        let on_trial = self.trial.iter().flat_map(|trial| &trial.targets);
        self.targets.iter().chain(on_trial).chain(self.relay.iter().flat_map(|it| &it.peers))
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
