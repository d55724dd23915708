//! `maintenance on` and `off`.

use std::collections::BTreeMap;

use cutover_protocol::agent::SetMaintenance;
use cutover_protocol::bridge::Access;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Selector, ServiceName};

use crate::commands::removal::lease_selected;
use crate::lease::Lease;
use crate::{Error, Operator, Partial, SshBackend};

/// Answers with the hosts of each service that it applied to. A glob skips the services that
/// the public cannot reach.
pub async fn maintenance(
    backend: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    is_on: bool,
    message: Option<String>,
) -> Result<BTreeMap<ServiceName, Vec<Host>>, Error> {
    let clients = backend.connect(Access::Change).await?.whole()?;
    let mut leases =
        lease_selected(&clients, backend.lock_request(operator, "maintenance"), selector).await?;
    leases.retain(|lease| lease.locked.status.is_deployed);
    if leases.is_empty() {
        let failure = Failure::new(Code::NotDeployed, format!("{selector} is not deployed"));
        return Err(failure.hint("`cutover status '*'` shows what is").into());
    }
    leases
        .retain(|lease| lease.locked.status.is_public || lease.locked.status.maintenance.is_some());
    if leases.is_empty() {
        let message = format!("{selector} has no `proxy.host`, so no request would get the page");
        return Err(Failure::new(Code::Usage, message).hint("`cutover stop` stops it").into());
    }

    let tell = async |lease: &Lease| {
        let (user, message) = (operator.name().to_owned(), message.clone());
        lease
            .client
            .ask(SetMaintenance { generation: lease.generation(), user, is_on, message })
            .await
    };
    let state = if is_on { "on" } else { "off" };
    let told = Partial::of(leases.iter().map(tell)).await;
    told.or_mixed(|hosts| format!("maintenance may not be {state} on {hosts}"))?;
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for lease in &leases {
        hosts.entry(lease.generation().service).or_default().push(lease.client.host().clone());
    }
    Ok(hosts)
}
