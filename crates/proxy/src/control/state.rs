//! Keeps the routes, the listeners and the saved files in step.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use cutover_net::{PeerIdentity, Tls};
use cutover_protocol::Failure;
use cutover_protocol::peers::PeerListener;
use cutover_protocol::proxy::Route;
use cutover_spec::{Listen, ServiceName};
use cutover_state::ProxyDir;

use super::handover::Successor;
use super::listener::{self, Listener};
use super::routes::Routes;
use super::saved::Saved;
use crate::routing::Peering;
use crate::seeing::AccessLog;
use crate::traffic::Workers;

pub struct State {
    pub routes: Routes,
    pub workers: Arc<Workers>,
    pub listeners: BTreeMap<Listen, Listener>,
    pub log: AccessLog,
    pub station: Option<PeerListener>,
    home: ProxyDir,
    saved: Saved,
    role: Role,
    /// While the previous proxy runs: the services whose changes have come here directly.
    told: Option<BTreeSet<ServiceName>>,
}

enum Role {
    Accepting,
    /// The ports and the files are another proxy's.
    HandedOver(Successor),
}

#[allow(clippy::large_enum_variant, reason = "nearly every change is a `Set`")]
pub enum Change {
    Set(Route),
    Remove(ServiceName),
}

impl Change {
    fn service(&self) -> &ServiceName {
        match self {
            Self::Set(route) => &route.service,
            Self::Remove(service) => service,
        }
    }
}

impl State {
    pub fn new(home: &ProxyDir, log: AccessLog) -> io::Result<Self> {
        let routing = Arc::default();
        Ok(Self {
            workers: Arc::new(Workers::start(&routing, &log, home.path())?),
            log,
            routes: Routes::new(routing, home.clone()),
            listeners: BTreeMap::new(),
            station: None,
            home: home.clone(),
            saved: Saved::new(home),
            role: Role::Accepting,
            told: None,
        })
    }

    /// Never waits, so nothing is accepted before every route is in place.
    pub fn restore(&mut self) -> Result<(), Failure> {
        if let Err(failure) = self.open_station(self.saved.station()) {
            tracing::error!("skipped the port for other hosts: {failure}");
        }
        for route in self.saved.load()? {
            match self.make_room(&route) {
                Ok(()) => self.routes.set(route),
                Err(failure) => {
                    tracing::error!("skipped the route of {}: {failure}", route.service)
                }
            }
        }
        Ok(())
    }

    /// Serves with the sockets and routes of the previous proxy.
    pub fn inherit(
        &mut self,
        sockets: impl Iterator<Item = (Listen, TcpListener)>,
        routes: Vec<Route>,
        station: Option<PeerListener>,
    ) -> Result<(), Failure> {
        routes.into_iter().for_each(|route| self.routes.set(route));
        self.told = Some(BTreeSet::new());
        sockets.into_iter().try_for_each(|(listen, socket)| self.accept_on(listen, socket))?;
        self.open_station(station)
    }

    /// One that has handed over only takes the certificate, for the clients that it still has.
    pub async fn set_station(&mut self, station: Option<PeerListener>) -> Result<(), Failure> {
        if station != self.station {
            self.open_station(station.clone())?;
            if !self.has_handed_over() {
                self.saved.save_station(station).await;
                self.close_unused().await;
            }
        }
        Ok(())
    }

    fn open_station(&mut self, station: Option<PeerListener>) -> Result<(), Failure> {
        let mut peering = None;
        if let Some(PeerListener { port, credentials }) = &station {
            let listen = Listen { address: None, port: *port };
            let tls = Tls::new(credentials, PeerIdentity::Proxy)?;
            if self.routes.uses(listen) {
                return Err(listener::shared_with_peers(listen));
            }
            if !self.has_handed_over() && !self.listeners.contains_key(&listen) {
                self.accept_on(listen, listener::bind(listen, "peers.port")?)?;
            }
            peering = Some(Arc::new(Peering { listen, tls, parlour: self.home.parlour() }));
        }
        self.routes.routing().peering.store(peering);
        self.station = station;
        Ok(())
    }

    fn is_for_peers(&self, listen: Listen) -> bool {
        self.station.as_ref().is_some_and(|station| station.port == listen.port)
    }

    pub fn check(&self, route: &Route) -> Result<(), Failure> {
        self.bind_for(route).map(drop)
    }

    pub async fn change(&mut self, change: Change) -> Result<(), Failure> {
        let service = change.service().clone();
        self.apply(change).await?;
        if let Some(told) = &mut self.told {
            told.insert(service);
        }
        Ok(())
    }

    /// Takes a change that the previous proxy passes on. Once the agent has spoken here of a
    /// service, it sends all of that service's changes here, and a copy could only be stale.
    pub async fn change_at_second_hand(&mut self, change: Change) -> Result<(), Failure> {
        if self.told.as_ref().is_some_and(|told| told.contains(change.service())) {
            return Ok(());
        }
        self.apply(change).await
    }

    pub fn forget_predecessor(&mut self) {
        self.told = None;
    }

    pub fn has_handed_over(&self) -> bool {
        matches!(self.role, Role::HandedOver(_))
    }

    pub async fn stop_accepting(&mut self) {
        while let Some((_, listener)) = self.listeners.pop_first() {
            listener.close().await;
        }
        self.workers.hand_over();
    }

    pub fn succeeded_by(&mut self, successor: Successor) {
        self.role = Role::HandedOver(successor);
    }

    async fn apply(&mut self, change: Change) -> Result<(), Failure> {
        if let Role::HandedOver(successor) = &mut self.role {
            successor.pass_on(&change).await?;
            match change {
                Change::Set(route) => self.routes.set(route),
                Change::Remove(service) => self.routes.remove(&service),
            }
            return Ok(());
        }
        match change {
            Change::Set(route) => {
                self.make_room(&route)?;
                self.routes.set(route.clone());
                self.saved.save(route).await;
            }
            Change::Remove(service) => {
                self.routes.remove(&service);
                self.saved.remove(&service).await;
                self.log.remove(service);
            }
        }
        self.close_unused().await;
        Ok(())
    }

    async fn close_unused(&mut self) {
        let is_unused =
            |listen: &&Listen| !self.routes.uses(**listen) && !self.is_for_peers(**listen);
        for listen in self.listeners.keys().filter(is_unused).copied().collect::<Vec<_>>() {
            if let Some(listener) = self.listeners.remove(&listen) {
                listener.close().await;
            }
        }
    }

    fn make_room(&mut self, route: &Route) -> Result<(), Failure> {
        for (listen, socket) in self.bind_for(route)? {
            self.accept_on(listen, socket)?;
        }
        Ok(())
    }

    /// Checks a route, and binds the listeners that it lacks.
    fn bind_for(&self, route: &Route) -> Result<Vec<(Listen, TcpListener)>, Failure> {
        self.routes.check(route)?;
        let mut wanted = route.listens().chain(route.options.metrics);
        if let Some(listen) = wanted.find(|listen| self.is_for_peers(*listen)) {
            return Err(listener::shared_with_peers(listen));
        }
        let is_lacking =
            |listen: &Listen| !self.has_handed_over() && !self.listeners.contains_key(listen);
        let bind = |listen| {
            let is_tls = route.https_listen() == Some(listen);
            let key = if is_tls { "proxy.tls.port" } else { "proxy.listen" };
            Ok((listen, listener::bind(listen, key)?))
        };
        let metrics = route.options.metrics.filter(is_lacking);
        let metrics = metrics.map(|listen| Ok((listen, listener::bind(listen, "proxy.metrics")?)));
        route.listens().filter(is_lacking).map(bind).chain(metrics).collect()
    }

    fn accept_on(&mut self, listen: Listen, socket: TcpListener) -> io::Result<()> {
        self.listeners.insert(listen, Listener::start(listen, socket, self.workers.clone())?);
        Ok(())
    }
}
