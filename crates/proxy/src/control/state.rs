//! Applies each change to the routes, the listeners and the saved files together.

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
use cutover_state::mirror::Mirror;

use super::handover::Successor;
use super::listener::Listener;
use super::routes::Routes;
use super::saved::RouteStore;
use super::workers::Workers;
use super::{conflicts, listener};
use crate::routing::PeerPort;
use crate::telemetry::AccessLog;

pub struct State {
    pub routes: Routes,
    pub workers: Arc<Workers>,
    pub listeners: BTreeMap<Listen, Listener>,
    pub log: AccessLog,
    pub peer_listener: Option<PeerListener>,
    dir: ProxyDir,
    store: RouteStore,
    /// The saved files, for as long as they are this proxy's.
    pub mirror: Option<Arc<Mirror>>,
    /// Set once this proxy has handed over. The ports and the files are then the successor's.
    pub successor: Option<Successor>,
    /// While the previous proxy runs: the services that the agent has changed here directly.
    changed_directly: Option<BTreeSet<ServiceName>>,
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
    pub fn new(dir: &ProxyDir, log: AccessLog) -> io::Result<Self> {
        let routing = Arc::default();
        Ok(Self {
            workers: Arc::new(Workers::start(&routing, &log, dir.path())?),
            log,
            routes: Routes::new(routing, dir.clone()),
            listeners: BTreeMap::new(),
            peer_listener: None,
            dir: dir.clone(),
            store: RouteStore::new(dir),
            mirror: None,
            successor: None,
            changed_directly: None,
        })
    }

    /// Never waits, so nothing is accepted before every route is in place.
    pub fn restore(&mut self) -> Result<(), Failure> {
        if let Err(failure) = self.open_peer_listener(self.store.peer_listener()) {
            tracing::error!("skipped the port for other hosts: {failure}");
        }
        for route in self.store.load()? {
            match self.open_listeners(&route) {
                Ok(()) => self.routes.set(route),
                Err(failure) => {
                    tracing::error!("skipped the route of {}: {failure}", route.service)
                }
            }
        }
        Ok(())
    }

    /// Serves with the previous proxy's sockets and routes. It saves nothing: this proxy may still
    /// fail to start, and the previous one may not read the newest format.
    pub fn inherit(
        &mut self,
        sockets: impl Iterator<Item = (Listen, TcpListener)>,
        routes: Vec<Route>,
        peer_listener: Option<PeerListener>,
    ) -> Result<(), Failure> {
        for route in routes {
            self.routes.set(route);
        }
        self.changed_directly = Some(BTreeSet::new());
        for (listen, socket) in sockets {
            self.accept_on(listen, socket)?;
        }
        self.open_peer_listener(peer_listener)
    }

    /// After a handover this only updates the certificate, for the remaining clients.
    pub async fn set_peer_listener(
        &mut self,
        peer_listener: Option<PeerListener>,
    ) -> Result<(), Failure> {
        if peer_listener != self.peer_listener {
            self.open_peer_listener(peer_listener.clone())?;
            if !self.has_handed_over() {
                self.store.save_peer_listener(peer_listener).await;
                self.close_unused().await;
            }
        }
        Ok(())
    }

    fn open_peer_listener(&mut self, peer_listener: Option<PeerListener>) -> Result<(), Failure> {
        let mut peer_port = None;
        if let Some(PeerListener { port, credentials }) = &peer_listener {
            let listen = Listen { address: None, port: *port };
            let tls = Tls::new(credentials, PeerIdentity::Proxy)?;
            if self.routes.uses(listen) {
                return Err(conflicts::shared_with_peers(listen));
            }
            if !self.has_handed_over() && !self.listeners.contains_key(&listen) {
                self.accept_on(listen, listener::bind(listen, "peers.port")?)?;
            }
            peer_port = Some(Arc::new(PeerPort {
                listen,
                tls,
                agent_socket: self.dir.agent_peer_socket(),
            }));
        }
        self.routes.routing.peer_port.store(peer_port);
        self.peer_listener = peer_listener;
        Ok(())
    }

    fn is_for_peers(&self, listen: Listen) -> bool {
        self.peer_listener.as_ref().is_some_and(|peer_listener| peer_listener.port == listen.port)
    }

    pub fn check(&self, route: &Route) -> Result<(), Failure> {
        self.bind_for(route).map(drop)
    }

    pub async fn change(&mut self, change: Change) -> Result<(), Failure> {
        let service = change.service().clone();
        self.apply(change).await?;
        if let Some(changed_directly) = &mut self.changed_directly {
            changed_directly.insert(service);
        }
        Ok(())
    }

    /// Applies a change that the previous proxy forwards. Once the agent has changed a service
    /// here, it sends all of that service's changes here, so a forwarded one is stale.
    pub async fn change_from_predecessor(&mut self, change: Change) -> Result<(), Failure> {
        if self.changed_directly.as_ref().is_some_and(|known| known.contains(change.service())) {
            return Ok(());
        }
        self.apply(change).await
    }

    pub fn forget_predecessor(&mut self) {
        self.changed_directly = None;
    }

    pub fn has_handed_over(&self) -> bool {
        self.successor.is_some()
    }

    pub async fn stop_accepting(&mut self) {
        while let Some((_, listener)) = self.listeners.pop_first() {
            listener.close().await;
        }
        self.workers.hand_over();
        self.mirror = None;
    }

    async fn apply(&mut self, change: Change) -> Result<(), Failure> {
        if let Some(successor) = &mut self.successor {
            successor.forward(&change).await?;
            match change {
                Change::Set(route) => self.routes.set(route),
                Change::Remove(service) => self.routes.remove(&service),
            }
            return Ok(());
        }
        match change {
            Change::Set(route) => {
                self.open_listeners(&route)?;
                self.routes.set(route.clone());
                self.store.save(route).await;
            }
            Change::Remove(service) => {
                self.routes.remove(&service);
                self.store.remove(&service).await;
                self.log.remove(service);
            }
        }
        self.close_unused().await;
        Ok(())
    }

    async fn close_unused(&mut self) {
        let is_used = |listen: &Listen| self.routes.uses(*listen) || self.is_for_peers(*listen);
        let unused: Vec<_> = self.listeners.keys().copied().filter(|key| !is_used(key)).collect();
        for listener in unused.iter().filter_map(|listen| self.listeners.remove(listen)) {
            listener.close().await;
        }
    }

    fn open_listeners(&mut self, route: &Route) -> Result<(), Failure> {
        for (listen, socket) in self.bind_for(route)? {
            self.accept_on(listen, socket)?;
        }
        Ok(())
    }

    /// Checks a route, and binds the listeners that it lacks.
    fn bind_for(&self, route: &Route) -> Result<Vec<(Listen, TcpListener)>, Failure> {
        conflicts::check(route, &Vec::from_iter(self.routes.all()))?;
        let mut bound = Vec::new();
        for (listen, key) in route.all_listens() {
            if self.is_for_peers(listen) {
                return Err(conflicts::shared_with_peers(listen));
            }
            if !self.has_handed_over() && !self.listeners.contains_key(&listen) {
                bound.push((listen, listener::bind(listen, key)?));
            }
        }
        Ok(bound)
    }

    fn accept_on(&mut self, listen: Listen, socket: TcpListener) -> io::Result<()> {
        self.listeners.insert(listen, Listener::start(listen, socket, self.workers.clone())?);
        Ok(())
    }
}
