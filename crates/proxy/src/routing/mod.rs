//! Where a request goes. The control thread writes it, and the workers read it.

mod counters;
mod fuse;
mod meter;
mod names;
mod prefix;
mod relay;
mod rules;
mod table;
mod target;
mod trial;
mod waiting;

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use tokio::sync::watch;

use crate::tls::Front;

pub use counters::Counters;
pub use meter::Meter;
pub use names::Miss;
pub use relay::{Peering, Relay};
pub use rules::Rules;
pub use table::{Entrance, Service, ServiceId, Table, bare_name};
pub use target::{Mark, Target, TargetId};
pub use trial::{Placement, Side, Trial};

#[derive(Default)]
pub struct Routing {
    table: ArcSwap<Table>,
    changes: watch::Sender<()>,
    pub tls: Front,
    pub peering: ArcSwapOption<Peering>,
    /// See [`cutover_protocol::proxy::Description::carried`]. Each connection holds a clone.
    pub carried: Arc<()>,
}

impl Routing {
    /// Not to be held across an `await`.
    pub fn table(&self) -> Guard<Arc<Table>> {
        self.table.load()
    }

    /// Takes a shared lock, so it is only for those who must wait. Subscribe first and look second,
    /// or a change can fall between the two.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn swap(&self, table: Table) {
        self.table.store(Arc::new(table));
    }

    /// Wakes those who wait for a change of the table, or of a target's state.
    pub fn announce(&self) {
        self.changes.send_replace(());
    }
}
