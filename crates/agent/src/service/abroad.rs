//! What a service's route and listing say of other hosts. A member of a group that runs only there
//! has both here too, so that its name works.

use cutover_plan::Plan;
use cutover_protocol::gateway::GatewayEntry;
use cutover_protocol::peers::{PeerRelay, PeerRoute};
use cutover_protocol::proxy::Route;
use cutover_spec::{ProxyOptions, RuntimeKind};

use super::Service;
use super::picture::Picture;
use super::routing::{HOLD, bare_route};

impl Picture {
    /// For a route with the replicas that the planner chose.
    pub fn relay(&self, plan: &Plan, route: &Route) -> Option<PeerRelay> {
        let is_ready = |name| self.replicas.get(name).is_some_and(|it| it.planned.is_ready());
        let is_stopped =
            self.incoming().is_none() && self.ledger.current().is_some_and(|it| it.is_stopped);
        let release = self.ledger.current().or(self.incoming().map(|it| it.release))?;
        Some(PeerRelay {
            peers: self.abroad.as_ref()?.peers.iter().filter(|_| !is_stopped).cloned().collect(),
            protocol: release.template.proxy.as_ref()?.protocol,
            is_sick: !route.targets.is_empty() && !plan.route.iter().any(is_ready),
            ports: Default::default(),
        })
    }

    /// For a service that has no route of its own here.
    pub fn route_abroad(&self) -> Option<Route> {
        let abroad = self.abroad.as_ref()?;
        let PeerRoute { ports, protocol, options, .. } = abroad.approach.as_ref()?;
        let own = self.replicas.values().filter(|it| it.planned.revision.is_some());
        let address = own.filter(|_| self.name.is_accessory()).find_map(|it| it.address);
        let lead = |port: &u16| Some((*port, address?.socket(*port)));
        let ports = ports.iter().filter_map(lead).collect();
        let relay =
            PeerRelay { peers: abroad.peers.clone(), protocol: *protocol, is_sick: false, ports };
        Some(Route {
            hold: HOLD,
            options: options.clone(),
            relay: Some(relay),
            ..bare_route(&self.name)
        })
    }

    pub fn listing_abroad(&self) -> Option<GatewayEntry> {
        let abroad = self.abroad.as_ref().filter(|it| !it.peers.is_empty())?;
        let PeerRoute { ports, alias, is_bare, .. } = abroad.approach.clone()?;
        let names = [self.name.service.clone()].into();
        Some(GatewayEntry { names, ports, alias, address: None, is_bare })
    }
}

impl Service {
    pub fn review_peers(&self) {
        let abroad = self.around.peers.endpoints(&self.name);
        if self.look().abroad != abroad {
            self.amend(|picture| picture.abroad = abroad);
        }
    }

    /// How other hosts of its group would reach it, as it is prepared or else as it runs.
    pub async fn approach(&self) -> Option<PeerRoute> {
        let release = {
            let picture = self.look();
            picture.attempt().ok().map(|it| &it.release).or(picture.ledger.current())?.clone()
        };
        let template = Some(&release.template).filter(|it| it.runtime == RuntimeKind::Docker)?;
        let alias = template.environment.as_ref().map(|it| self.name.group.as_declared(Some(it)));
        let mut approach =
            PeerRoute { alias, is_bare: template.has_bare_name, ..PeerRoute::default() };
        match (&template.proxy, &release.image) {
            (Some(proxy), _) => {
                (approach.ports, approach.protocol) = ([proxy.port].into(), proxy.protocol);
                // Both are served where the service is.
                approach.options =
                    ProxyOptions { access_log: false, metrics: None, ..proxy.options.clone() };
            }
            (None, Some(image)) if self.name.is_accessory() => {
                approach.ports.extend(self.around.runtime.exposed_ports(image).await);
            }
            (None, _) => return None,
        }
        Some(approach)
    }
}
