//! Applies the name table to the addresses, the listeners, the DNS zone and the saved file.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use cutover_protocol::gateway::GatewayEntry;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, ServiceName};
use cutover_state::{ProxyDir, store};

use super::dispatch::{Dispatcher, Listener};
use super::dns::{SharedZone, Zone};
use super::interface::Interface;
use super::name_table::NameTable;
use crate::net::listen;

pub struct State {
    group: Group,
    interface: Interface,
    table: NameTable,
    /// By slot and port.
    listeners: BTreeMap<(u8, u16), Listener>,
    dispatcher: Arc<Dispatcher>,
    pub zone: Arc<SharedZone>,
    path: PathBuf,
    unsaved: bool,
}

impl State {
    pub async fn restore(
        dir: ProxyDir,
        group: Group,
        interface: Interface,
    ) -> Result<Self, Failure> {
        let path = dir.gateway(group.as_str()).join("listings.json");
        let saved = match store::read::<NameTable>(&path) {
            Ok(Some(saved)) if !saved.is_valid() => {
                tracing::error!("skipped {}: its names and addresses disagree", path.display());
                None
            }
            Ok(saved) => saved,
            Err(error @ store::Error::Newer { .. }) => return Err(error.into()),
            Err(error) => {
                tracing::error!("skipped the saved names: {error}");
                None
            }
        };
        let mut state = Self {
            group,
            interface,
            table: NameTable::default(),
            listeners: BTreeMap::new(),
            dispatcher: Arc::new(Dispatcher::new(dir)),
            zone: Arc::default(),
            path,
            unsaved: false,
        };
        state.apply(saved.unwrap_or_default()).await?;
        Ok(state)
    }

    /// Returns the number of services that have an entry.
    pub async fn set(
        &mut self,
        service: ServiceName,
        entry: Option<GatewayEntry>,
    ) -> Result<usize, Failure> {
        if service.group != self.group {
            let message = format!("{service} is not in the group {}", self.group);
            return Err(Failure::new(Code::Internal, message));
        }
        let next = self.table.with(service, entry)?;
        if next != self.table {
            self.apply(next).await?;
            self.unsaved = true;
        }
        if self.unsaved {
            self.save().await;
        }
        Ok(self.table.service_count())
    }

    /// All that can fail comes first, so a failure changes nothing that serves.
    async fn apply(&mut self, next: NameTable) -> Result<(), Failure> {
        for slot in next.slots().values() {
            self.interface.add(*slot)?;
        }
        let ports = next.ports();
        let mut bound = Vec::new();
        for (key, service) in &ports {
            if !self.listeners.contains_key(key) {
                bound.push((*key, self.bind(*key)?, *service));
            }
        }

        for (key, listener) in &self.listeners {
            if let Some(service) = ports.get(key) {
                listener.set_service(service);
            }
        }
        for (key, socket, service) in bound {
            self.listeners.insert(key, Listener::start(socket, service, self.dispatcher.clone()));
        }
        let unused = self.listeners.extract_if(.., |key, _| !ports.contains_key(key));
        for (_, listener) in unused.collect::<Vec<_>>() {
            listener.close().await;
        }
        let slots = next.slots().iter();
        let listed = slots.map(|(name, slot)| (name.clone(), self.interface.address_of(*slot)));
        let addresses = listed.chain(next.direct_addresses()).collect();
        let (alias, bare) = (next.alias().cloned(), next.bare_names().collect());
        self.zone.store(Arc::new(Zone { addresses, alias, bare }));
        self.table = next;
        Ok(())
    }

    fn bind(&self, (slot, port): (u8, u16)) -> Result<tokio::net::TcpListener, Failure> {
        let address = SocketAddr::from((self.interface.address_of(slot), port));
        listen::bind(address, false).and_then(listen::register).map_err(|error| {
            let taken = error.kind() == io::ErrorKind::AddrInUse;
            let message =
                format!("the gateway of {} cannot listen on {address}: {error}", self.group);
            Failure::new(if taken { Code::PortTaken } else { Code::Internal }, message)
        })
    }

    /// Never fails, because a full disk must not stop a deploy. A stale file is better than none:
    /// its names are still not sent to outside DNS, and each leads only to its own service.
    async fn save(&mut self) {
        let (path, table) = (self.path.clone(), self.table.clone());
        let written = tokio::task::spawn_blocking(move || store::write(&path, &table)).await;
        match written.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => self.unsaved = false,
            Err(error) => tracing::error!("failed to save the names: {error}"),
        }
    }
}
