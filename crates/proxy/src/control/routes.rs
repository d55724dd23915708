//! The routes in memory, and the life of their targets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cutover_plan::tally::RequestStats;
use cutover_protocol::peers::TunnelRequest;
use cutover_protocol::proxy::{self, Route};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Listen, ReplicaName, Revision, ServiceName};
use cutover_state::ProxyDir;

use super::harvest::Harvest;
use super::{listener, metrics_address};
use crate::routing::{
    Counters, Meter, Relay, Routing, Rules, Service, ServiceId, Table, Target, Trial,
};

pub struct Routes {
    routing: Arc<Routing>,
    services: BTreeMap<ServiceName, (Route, Arc<Service>)>,
    /// Targets that have left their route and may have requests in flight.
    left: Vec<Arc<Target>>,
    epoch: Instant,
    home: ProxyDir,
    last_id: u64,
    pub harvest: Harvest,
}

impl Routes {
    pub fn new(routing: Arc<Routing>, home: ProxyDir) -> Self {
        Self {
            routing,
            services: BTreeMap::new(),
            left: Vec::new(),
            epoch: Instant::now(),
            home,
            last_id: 0,
            harvest: Harvest::default(),
        }
    }

    pub fn routing(&self) -> &Routing {
        &self.routing
    }

    pub fn all(&self) -> impl Iterator<Item = &Route> {
        self.services.values().map(|(route, _)| route)
    }

    pub fn uses(&self, listen: Listen) -> bool {
        self.all().any(|route| route.listens().chain(route.options.metrics).any(|it| it == listen))
    }

    /// Fails if the route cannot stand beside those that are here.
    pub fn check(&self, route: &Route) -> Result<(), Failure> {
        metrics_address::check(route, self.all())?;
        route.listens().try_for_each(|wanted| self.check_on(wanted, route))
    }

    fn check_on(&self, wanted: Listen, route: &Route) -> Result<(), Failure> {
        let all_held = self.all().flat_map(|other| other.listens().map(move |held| (other, held)));
        for (other, held) in all_held {
            let is_tls = |route: &Route| route.https_listen() == Some(wanted);
            if held == wanted && other.service != route.service && is_tls(route) != is_tls(other) {
                return Err(mixed(wanted, &other.service, is_tls(other)));
            }
            if listener::overlap(wanted, held) {
                return Err(overlapping(route, wanted, &other.service, held));
            }
            if held == wanted
                && other.service != route.service
                && other.rules.path == route.rules.path
                && let Some(host) = route.hosts.iter().find(|host| other.hosts.contains(host))
            {
                let (service, path) = (&other.service, &route.rules.path);
                let message = format!("`{host}{path}` on {held} is already routed to {service}");
                let hint =
                    format!("use another `proxy.host` or `proxy.path`, or delete {service} first");
                return Err(Failure::new(Code::RouteTaken, message).hint(hint));
            }
        }
        Ok(())
    }

    pub fn set(&mut self, route: Route) {
        // An idle target would bring old counters back, beside the new ones of its siblings.
        self.left.retain(|target| target.in_flight() > 0);
        let mut counters = self.counters(&route.service, self.left.iter());
        let mut harvest = std::mem::take(&mut self.harvest);
        let mut counters_of = |revision: &Revision| {
            let fresh = || harvest.plant(Counters::new(route.service.clone(), revision.clone()));
            counters.entry(revision.clone()).or_insert_with(fresh).clone()
        };
        let on_trial = route.trial.as_ref().map(|trial| (trial, counters_of(&trial.revision)));

        let (id, meter) = match self.services.get(&route.service) {
            Some((_, old)) => (old.id, old.meter.clone()),
            None => {
                self.last_id += 1;
                (ServiceId(self.last_id), Arc::new(Meter::new(route.service.clone())))
            }
        };
        let mut known = self.take(&route.service);
        known.append(&mut self.left);
        let mut adopt = |wanted: &proxy::Target, wish: Option<TunnelRequest>| {
            let counters = counters_of(&wanted.revision);
            let same = |old: &Arc<Target>| {
                old.name == wanted.name
                    && old.address == wanted.address
                    && old.protocol == wanted.protocol
                    && old.wish == wish
                    && Arc::ptr_eq(&old.counters, &counters)
            };
            let target = match known.iter().position(same) {
                Some(index) => known.swap_remove(index),
                None => Arc::new(Target::new(wanted, wish, counters, self.epoch)),
            };
            target.set_routed(true);
            target
        };
        let targets = route.targets.iter().map(|it| adopt(it, None)).collect();
        let trial = on_trial.map(|(trial, counters)| {
            Arc::new(Trial {
                targets: trial.targets.iter().map(|it| adopt(it, None)).collect(),
                counters,
                share: trial.share,
                preview_token: trial.preview_token.clone().filter(|token| !token.is_empty()),
            })
        });
        let relay = route.relay.as_ref().map(|relay| Relay {
            peers: peers(&route).map(|(peer, wish)| adopt(&peer, Some(wish))).collect(),
            is_sick: relay.is_sick,
            ports: relay.ports.clone(),
        });
        for (revision, counters) in &counters {
            let trial = route.trial.as_ref().filter(|trial| trial.revision == *revision);
            counters.fuse.set_limit(trial.and_then(|trial| trial.fuse));
        }
        let service = Arc::new(Service {
            id,
            rules: Rules::of(&route, &self.home),
            targets,
            hold: route.hold,
            options: route.options.clone(),
            meter,
            trial,
            is_withdrawn: route.is_withdrawn,
            https: route.https.clone(),
            relay,
        });
        self.services.insert(route.service.clone(), (route, service));
        (self.left, self.harvest) = (known, harvest);
        self.publish();
    }

    pub fn remove(&mut self, service: &ServiceName) {
        let targets = self.take(service);
        self.left.extend(targets);
        self.publish();
    }

    /// Resets the fuse, since the caller now knows what blew it.
    pub fn report(&self, service: &ServiceName) -> BTreeMap<Revision, RequestStats> {
        let busy = self.left.iter().filter(|target| target.in_flight() > 0);
        let read = |(revision, counters): (Revision, Arc<Counters>)| {
            let tally = counters.read();
            counters.fuse.reset();
            (revision, tally)
        };
        let own = self.counters(service, busy).into_iter();
        own.filter(|(revision, _)| *revision != Revision::of_peers()).map(read).collect()
    }

    /// A target of this replica that has requests in flight, unless the replica is in a route.
    pub fn draining(&self, replica: &ReplicaName) -> Option<Arc<Target>> {
        let mut routed = self.services.values().flat_map(|(_, service)| service.all_targets());
        if routed.any(|target| target.name == *replica) {
            return None;
        }
        self.left.iter().find(|target| target.name == *replica && target.in_flight() > 0).cloned()
    }

    /// Closes what is in flight to a replica, unless it is in a route.
    pub fn cut(&mut self, replica: &ReplicaName) {
        if self.draining(replica).is_none() {
            return;
        }
        for target in self.left.extract_if(.., |target| target.name == *replica) {
            tracing::warn!("closing {} request(s) to {replica}", target.in_flight());
            target.cut();
        }
        self.routing.announce();
    }

    /// Those of the service's route and of its targets among `left`. A trial keeps its counters with
    /// no target, or a crash would take its own evidence with it.
    fn counters<'a>(
        &'a self,
        service: &ServiceName,
        left: impl Iterator<Item = &'a Arc<Target>>,
    ) -> BTreeMap<Revision, Arc<Counters>> {
        let routed = self.services.get(service).map(|(_, routed)| routed);
        let targets = routed.into_iter().flat_map(|routed| routed.all_targets()).chain(left);
        let trial = routed.and_then(|routed| routed.trial.as_ref()).map(|trial| &trial.counters);
        (targets.map(|target| &target.counters).chain(trial))
            .filter(|counters| counters.service == *service)
            .map(|counters| (counters.revision.clone(), counters.clone()))
            .collect()
    }

    fn take(&mut self, service: &ServiceName) -> Vec<Arc<Target>> {
        let old = self.services.remove(service);
        old.map(|(_, old)| old.all_targets().cloned().collect()).unwrap_or_default()
    }

    fn publish(&mut self) {
        let mut table = Table::default();
        for (route, service) in self.services.values() {
            table.insert(route, service);
        }
        self.routing.tls.update(self.all());
        self.routing.swap(table);
        // In this order: a request that finds its target gone looks again at the table, and a count
        // of 0 is final only once the target is marked.
        self.left.retain(|target| {
            target.set_routed(false);
            target.in_flight() > 0
        });
        self.routing.announce();
    }
}

/// Each other host, as a target. Which revision answers there is not known here.
fn peers(route: &Route) -> impl Iterator<Item = (proxy::Target, TunnelRequest)> {
    let has_preview = route.trial.as_ref().is_some_and(|trial| trial.preview_token.is_some());
    let kinds = [false].into_iter().chain(has_preview.then_some(true));
    kinds.flat_map(move |is_preview| {
        route.relay.iter().flat_map(move |relay| {
            relay.peers.iter().map(move |peer| {
                let target = proxy::Target {
                    name: ReplicaName::observed(peer.host.to_string()),
                    revision: Revision::of_peers(),
                    address: peer.address,
                    protocol: relay.protocol,
                };
                (target, TunnelRequest::Replica { service: route.service.clone(), is_preview })
            })
        })
    })
}

fn overlapping(route: &Route, wanted: Listen, service: &ServiceName, held: Listen) -> Failure {
    if route.service == *service {
        let message = format!("{service} cannot move from {held} to {wanted}: the two overlap");
        return Failure::new(Code::PortTaken, message).hint(
            "deploy once with another port in `proxy.listen`, or delete the service and deploy again",
        );
    }
    let message = format!("cannot listen on {wanted}: it overlaps {held}, which {service} uses");
    Failure::new(Code::PortTaken, message)
        .hint("give both services the same `proxy.listen`, or different ports")
}

fn mixed(listen: Listen, service: &ServiceName, is_tls: bool) -> Failure {
    let scheme = if is_tls { "HTTPS" } else { "plain HTTP" };
    Failure::new(Code::PortTaken, format!("{listen} already speaks {scheme}, for {service}"))
        .hint("choose another port with `proxy.listen` or `proxy.tls.port`")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::routing::{Entrance, Miss};

    #[test]
    fn over_https_the_prefix_of_a_plain_service_does_not_fall_to_its_neighbour() {
        let mut routes = Routes::new(Arc::default(), ProxyDir::new("/none"));
        let https = json!({"port": 443, "redirect": false, "certificates": []});
        for (name, path, https) in [("site", "", https), ("admin", "/admin", json!(null))] {
            let route = json!({
                "service": format!("default.{name}.web"), "listen": {"port": 80}, "hosts": ["a.test"],
                "targets": [], "hold": {"secs": 0, "nanos": 0}, "is_withdrawn": false,
                "https": https, "rules": {"path": path},
            });
            routes.set(serde_json::from_value(route).unwrap());
        }
        let table = routes.routing().table();
        let find = |port, path| {
            let entrance = Entrance::Public(Listen { address: None, port });
            table.find(&entrance, "a.test", path).map(Service::prefix)
        };
        assert_eq!([find(80, "/admin"), find(443, "/")], [Ok("/admin"), Ok("")]);
        assert_eq!(find(443, "/admin/x"), Err(Miss::Unrouted));
        assert_eq!(find(443, "//admin"), Err(Miss::UnclearPath));
    }
}
