//! Keeps the addresses, the listeners, the DNS answers and the saved file in step with the directory.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use cutover_protocol::gateway::GatewayEntry;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, ServiceName};
use cutover_state::{ProxyDir, store};

use super::delivery::{Courier, Listener};
use super::directory::Directory;
use super::dns::{Names, Zone};
use super::interface::Interface;
use crate::sockets;

pub struct State {
    group: Group,
    interface: Interface,
    directory: Directory,
    /// By slot and port.
    listeners: BTreeMap<(u8, u16), Listener>,
    courier: Arc<Courier>,
    names: Arc<Names>,
    path: PathBuf,
    unsaved: bool,
}

impl State {
    pub async fn restore(
        home: ProxyDir,
        group: Group,
        interface: Interface,
    ) -> Result<Self, Failure> {
        let path = home.gateway(group.as_str()).join("listings.json");
        let saved = match store::read::<Directory>(&path) {
            Ok(Some(saved)) if !saved.is_sound() => {
                tracing::error!("skipped {}: its names and addresses disagree", path.display());
                None
            }
            Ok(saved) => saved,
            Err(error @ store::Error::Newer { .. }) => return Err(error.into()),
            Err(error) => {
                tracing::error!("skipped the saved listings: {error}");
                None
            }
        };
        let mut state = Self {
            group,
            interface,
            directory: Directory::default(),
            listeners: BTreeMap::new(),
            courier: Arc::new(Courier::new(home)),
            names: Arc::default(),
            path,
            unsaved: false,
        };
        state.apply(saved.unwrap_or_default()).await?;
        Ok(state)
    }

    pub fn names(&self) -> Arc<Names> {
        self.names.clone()
    }

    /// Gives the number of services that have a listing.
    pub async fn set(
        &mut self,
        service: ServiceName,
        listing: Option<GatewayEntry>,
    ) -> Result<usize, Failure> {
        if service.group != self.group {
            let message = format!("{service} is not in the group {}", self.group);
            return Err(Failure::new(Code::Internal, message));
        }
        let next = self.directory.with(service, listing)?;
        if next != self.directory {
            self.apply(next).await?;
            self.unsaved = true;
        }
        if self.unsaved {
            self.save().await;
        }
        Ok(self.directory.services())
    }

    /// All that can fail comes first, so a failure changes nothing that serves.
    async fn apply(&mut self, next: Directory) -> Result<(), Failure> {
        for slot in next.slots().values() {
            self.interface.add(*slot)?;
        }
        let ports = next.ports();
        let mut bound = Vec::new();
        for (place, service) in &ports {
            if !self.listeners.contains_key(place) {
                bound.push((*place, self.bind(*place)?, *service));
            }
        }

        for (place, listener) in &self.listeners {
            if let Some(service) = ports.get(place) {
                listener.lead_to(service);
            }
        }
        for (place, socket, service) in bound {
            self.listeners.insert(place, Listener::start(socket, service, self.courier.clone()));
        }
        let unused = self.listeners.extract_if(.., |place, _| !ports.contains_key(place));
        for (_, listener) in unused.collect::<Vec<_>>() {
            listener.close().await;
        }
        let slots = next.slots().iter();
        let names = slots.map(|(name, slot)| (name.clone(), self.interface.address_of(*slot)));
        let addresses = names.chain(next.direct()).collect();
        let (alias, bare) = (next.alias().cloned(), next.bare_names().collect());
        self.names.store(Arc::new(Zone { addresses, alias, bare }));
        self.directory = next;
        Ok(())
    }

    fn bind(&self, (slot, port): (u8, u16)) -> Result<tokio::net::TcpListener, Failure> {
        let address = SocketAddr::from((self.interface.address_of(slot), port));
        sockets::listen(address, false).and_then(sockets::register).map_err(|error| {
            let taken = error.kind() == io::ErrorKind::AddrInUse;
            let message =
                format!("the gateway of {} cannot listen on {address}: {error}", self.group);
            Failure::new(if taken { Code::PortTaken } else { Code::Internal }, message)
        })
    }

    /// Never fails, because a full disk must not stop a deploy. A stale file is better than none:
    /// it keeps its names from outside DNS, and leads each only to its own service.
    async fn save(&mut self) {
        let (path, directory) = (self.path.clone(), self.directory.clone());
        let written = tokio::task::spawn_blocking(move || store::write(&path, &directory)).await;
        match written.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => self.unsaved = false,
            Err(error) => tracing::error!("failed to save the listings: {error}"),
        }
    }
}
