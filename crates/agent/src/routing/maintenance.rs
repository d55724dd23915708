//! Switches the maintenance page on and off, and withdraws a host from its load balancer.

use std::sync::Arc;

use cutover_protocol::Failure;
use cutover_protocol::agent::SetMaintenance;
use cutover_protocol::status::Maintenance;
use jiff::Timestamp;

use super::delivery::routed;
use crate::service::Service;
use crate::telemetry::events::EventKind;

pub async fn set_maintenance(service: &Arc<Service>, call: SetMaintenance) -> Result<(), Failure> {
    let SetMaintenance { generation, user, is_on, message } = call;
    service.state().record.check_generation(&generation)?;
    service.state().deployed()?;
    let before = service.state().record.maintenance.clone();
    if before.as_ref().map(|before| &before.message) != is_on.then_some(&message) {
        let note = format!("maintenance {} by {user}", if is_on { "on" } else { "off" });
        let since = before.map_or_else(Timestamp::now, |before| before.since);
        let maintenance = is_on.then_some(Maintenance { since, user, message });
        let transaction = service.transaction().await;
        transaction.write(move |record| record.maintenance = maintenance.clone()).await?;
        service.events.note(EventKind::Change, None, note);
    }
    routed(service).await
}

/// Makes the service's readiness URL fail until the lease ends, or pass again.
pub async fn withdraw(service: &Service, is_withdrawn: bool) -> Result<(), Failure> {
    service.update(|state| state.routing.set_withdrawn(is_withdrawn));
    routed(service).await
}
