//! Ends the hold of a revision: `promote` takes it live, and `abort` discards it.

use std::collections::BTreeSet;

use cutover_backend::Aborted;
use cutover_protocol::agent::{DiscardHold, PrepareSource};
use cutover_protocol::status::{Action, HoldStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Selector, Service, ServiceName};

use super::one_service::roll_out;
use crate::agent_client::AgentClient;
use crate::listed;
use crate::placement::assignment::PlacementChange;
use crate::rollout::{LeasedService, PreparedRevision};
use crate::{Deployed, Error, Operator, Partial, SshBackend};

impl LeasedService<'_> {
    fn holds(&self) -> impl Iterator<Item = &HoldStatus> {
        self.before().filter_map(|status| status.hold.as_ref())
    }
}

/// Takes the held revision through its traffic steps and its swap. Interrupted, it stays held; judged
/// bad, it goes.
pub async fn promote(
    backend: &SshBackend,
    files: &[&Service],
    operator: &Operator,
    selector: &Selector,
) -> Result<Deployed, Error> {
    let (ref backend, clients, service) = backend.connect_to_pool(selector).await?;
    let mut leased =
        LeasedService::lock(&clients, service, Action::Promote, backend, operator).await?;
    let hold = leased.holds().next().cloned().ok_or_else(|| {
        Failure::new(Code::NotHeld, format!("no revision of {} is held", leased.service))
            .hint("`cutover deploy --hold` holds one")
    })?;
    // A host that has it as its current revision was promoted by an earlier, interrupted run.
    let has_it = |status: &&cutover_protocol::status::ServiceStatus| {
        status.hold.as_ref().map(|status| &status.revision).or(status.revision.as_ref())
            == Some(&hold.revision)
    };
    let others: BTreeSet<_> = leased
        .leases
        .iter()
        .filter(|lease| !has_it(&&lease.locked.status))
        .map(|lease| lease.client.host())
        .collect();
    if !others.is_empty() {
        let failure = Failure::new(
            Code::Mixed,
            format!("hosts are mixed: rev={} is not held on {}", hold.revision, listed(others)),
        );
        return Err(failure.hint("run `cutover deploy --hold` again, or `cutover abort`").into());
    }
    leased.policy = Some(hold.policy);
    leased.place(PlacementChange::Held, backend)?;
    let source = |lease: &crate::lease::Lease| match lease.locked.status.hold {
        Some(_) => PrepareSource::Held,
        None => PrepareSource::Switched { is_stopped: false },
    };
    let prepared = leased.prepare(source).await;
    let wanted =
        prepared.map(|prepared| PreparedRevision::all(prepared, &hold.revision, hold.sequence));
    roll_out(&leased, wanted, files, backend).await
}

pub(super) async fn discard(
    clients: &[AgentClient],
    service: ServiceName,
    backend: &SshBackend,
    operator: &Operator,
) -> Result<Aborted, Error> {
    let leased = LeasedService::lock(clients, service, Action::Abort, backend, operator).await?;
    let holding: Vec<_> =
        leased.leases.iter().filter(|lease| lease.locked.status.hold.is_some()).collect();
    let discards = holding.iter().map(|lease| {
        lease.run(DiscardHold { generation: lease.generation(), intent: leased.intent.clone() })
    });
    Partial::of(discards)
        .await
        .or_mixed(|hosts| format!("it is not known what runs on {hosts}"))?;
    Ok(Aborted {
        service: Some(leased.service.clone()),
        ended: Vec::new(),
        revision: leased.holds().next().map(|hold| hold.revision.clone()),
        hosts: holding.iter().map(|lease| lease.client.host().clone()).collect(),
    })
}
