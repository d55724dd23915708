//! What the proxy and the group's gateway must be told of a service.

use std::net::IpAddr;
use std::time::Duration;

use cutover_plan::revision::RevisionStatus;
use cutover_plan::{Goal, Plan, Stage};
use cutover_protocol::gateway::GatewayEntry;
use cutover_protocol::proxy::{Canary, Route, Target};
use cutover_spec::{
    AppProtocol, Listen, Proxy, ProxyOptions, ReplicaName, RuntimeKind, ServiceName, TrafficShare,
};

use super::attempt::time_to_leave;
use super::ledger::Release;
use super::picture::{Custody, Incoming, Picture};
use super::rules;

/// How long a request waits while a service that should run has no replica: enough for a restart.
pub const HOLD: Duration = Duration::from_secs(5);

/// One that leads nowhere, and that only its group reaches.
pub fn bare_route(service: &ServiceName) -> Route {
    Route {
        service: service.clone(),
        listen: None,
        hosts: Vec::new(),
        targets: Vec::new(),
        hold: Duration::ZERO,
        options: Default::default(),
        trial: None,
        is_withdrawn: false,
        https: None,
        rules: Default::default(),
        relay: None,
    }
}

pub fn empty_route(service: &ServiceName, proxy: &Proxy) -> Route {
    // A route with no target does not otherwise say that the app speaks h2c, whose bodies must stream.
    let is_unbuffered = proxy.options.is_unbuffered || proxy.protocol == AppProtocol::H2c;
    Route {
        listen: (!proxy.hosts.is_empty()).then(|| proxy.listen.unwrap_or(Listen::PUBLIC)),
        hosts: proxy.hosts.clone(),
        options: ProxyOptions { is_unbuffered, ..proxy.options.clone() },
        https: proxy.tls.as_ref().map(super::https::bare),
        rules: rules::declared(proxy),
        ..bare_route(service)
    }
}

impl Picture {
    /// The proxy's route for the replicas that the planner chose.
    pub fn route(&self, plan: &Plan) -> Option<Route> {
        let incoming = self.incoming();
        let trial = incoming.as_ref().and_then(|incoming| self.trial(incoming, &plan.candidates));
        let current =
            self.ledger.current().filter(|it| trial.is_none() || it.template.proxy.is_some());
        let release = match (&incoming, current) {
            (Some(Incoming { release, stage: Stage::Serving, .. }), _) => release,
            (_, Some(release)) => release,
            (Some(Incoming { release, .. }), None) if !plan.route.is_empty() || trial.is_some() => {
                release
            }
            _ => return None,
        };
        let settings = incoming.as_ref().map_or(&self.ledger.settings, |it| it.settings);
        let runs_elsewhere = settings.pool.as_ref().is_some_and(|pool| pool.total > 0);
        let hold_of = |release: &Release| match self.goal(release) {
            Goal { count: 0, is_stopped: false, .. } if runs_elsewhere => HOLD,
            Goal { count: 0, .. } | Goal { is_stopped: true, .. } => Duration::ZERO,
            // The old one must drain and stop, and the new one pass its gate.
            goal if goal.budget.allows_none(goal.count) => {
                HOLD + time_to_leave(&self.ledger) + goal.start_timeout + goal.proving_time
            }
            _ => HOLD,
        };
        let involved = [Some(release), incoming.as_ref().map(|incoming| incoming.release)];
        let route = Route {
            targets: self.targets(&plan.route, release),
            hold: involved.into_iter().flatten().map(hold_of).max().unwrap_or_default(),
            trial,
            is_withdrawn: self.is_withdrawn,
            rules: self.rules(release)?,
            ..empty_route(&self.name, release.template.proxy.as_ref()?)
        };
        Some(Route { relay: self.relay(plan, &route), ..route })
    }

    /// What is left of the inherited route: the targets that still run at that very address, and that
    /// no ledger speaks for.
    pub fn surviving_route(&self) -> Option<Route> {
        let mut route = Route { trial: None, is_withdrawn: false, ..self.inherited_route.clone()? };
        route.targets.retain(|target| {
            let address = self.replicas.get(&target.name).and_then(|tracked| tracked.address);
            address.is_some_and(|it| it.has(target.address))
                && self.ledger.release(&target.revision).is_none()
        });
        Some(route).filter(|route| {
            !route.targets.is_empty() || matches!(self.custody, Custody::Unreadable(_))
        })
    }

    /// A replica whose spec is not stored is taken to listen where those of `usual` do.
    fn targets(&self, names: &[ReplicaName], usual: &Release) -> Vec<Target> {
        let target = |name: &ReplicaName| {
            let tracked = self.replicas.get(name)?;
            let revision = tracked.planned.revision.clone()?;
            let proxy = self.ledger.release(&revision).unwrap_or(usual).template.proxy.as_ref()?;
            let address = tracked.address?.socket(proxy.port);
            Some(Target { name: name.clone(), revision, address, protocol: proxy.protocol })
        };
        names.iter().filter_map(target).collect()
    }

    fn trial(&self, incoming: &Incoming, candidates: &[ReplicaName]) -> Option<Canary> {
        let Incoming { release, stage, split, .. } = incoming;
        let hold =
            self.ledger.hold.as_ref().filter(|hold| hold.release.revision == release.revision);
        let is_new =
            self.ledger.current().is_none_or(|current| current.revision != release.revision);
        (*stage == Stage::Gating && is_new && (split.is_some() || hold.is_some())).then(|| Canary {
            revision: release.revision.clone(),
            targets: self.targets(candidates, release),
            share: split.map_or(TrafficShare::NONE, |split| split.share),
            preview_token: hold.map(|hold| hold.token.clone()),
            fuse: split.map(|split| split.fuse),
        })
    }

    /// What the group's gateway must know for as long as anything of the service may run.
    pub fn listing(&self) -> Option<GatewayEntry> {
        self.own_listing().or_else(|| self.listing_abroad())
    }

    fn own_listing(&self) -> Option<GatewayEntry> {
        let (in_use, incoming) = (self.revisions_in_use(), self.incoming());
        let releases: Vec<_> = (self.ledger.releases.iter())
            .filter(|it| it.standing == RevisionStatus::Current || in_use.contains(&it.revision))
            .chain(incoming.as_ref().map(|incoming| incoming.release))
            .chain(self.running_step().map(|run| &run.release))
            .filter(|it| it.template.runtime == RuntimeKind::Docker)
            .collect();
        let prepared = self.running_step().and(self.attempt.as_ref()).map(|it| &it.settings);
        let settings = incoming.map(|it| it.settings).or(prepared).unwrap_or(&self.ledger.settings);
        let mut names = settings.membership.declared.clone();
        names.insert(self.name.service.clone());
        let ports =
            releases.iter().filter_map(|it| Some(it.template.proxy.as_ref()?.port)).collect();
        let own = self.replicas.values().filter(|it| it.planned.revision.is_some());
        let address = own.filter(|_| self.name.is_accessory()).find_map(|it| {
            match it.address?.in_group()? {
                IpAddr::V4(address) => Some(address),
                IpAddr::V6(_) => None,
            }
        });
        let is_bare = releases.iter().any(|it| it.template.has_bare_name);
        let environment = releases.first()?.template.environment.as_ref();
        let alias = environment.map(|it| self.name.group.as_declared(Some(it)));
        self.name.group.is_named().then_some(GatewayEntry { names, ports, alias, address, is_bare })
    }
}
