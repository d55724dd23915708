//! Holding a gated revision for preview, and ending the hold.

use std::collections::BTreeSet;
use std::io::Read;

use cutover_protocol::agent::{DiscardHold, Hold, PrepareSource};
use cutover_protocol::report::{Action, HoldStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Revision, Selector, Service, ServiceName};
use serde::Serialize;

use crate::listed;
use crate::placement::placing::Order;
use crate::rollout::{PreparedRevision, Rollout};
use crate::{Deployed, Error, Operator, Partial, SshBackend};

#[derive(Debug, Clone, Serialize)]
pub struct Aborted {
    pub service: ServiceName,
    /// None where nothing was held.
    pub revision: Option<Revision>,
    pub hosts: Vec<Host>,
}

fn new_token() -> Result<String, Failure> {
    let mut bytes = [0; 16];
    fs_err::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

impl Rollout<'_> {
    fn holds(&self) -> impl Iterator<Item = &HoldStatus> {
        self.before().filter_map(|status| status.hold.as_ref())
    }

    /// Gates what was picked, and leaves it held. A rerun keeps the token.
    pub(crate) async fn hold(&self, picks: &[PreparedRevision]) -> Result<Deployed, Error> {
        let same =
            self.holds().find(|hold| picks.iter().all(|pick| pick.revision == hold.revision));
        let token = same.map_or_else(new_token, |hold| Ok(hold.token.clone()))?;
        if let Err(cause) = self.stage(picks).await {
            return Err(self.give_up(cause.into()).await);
        }
        let holds = self
            .leases
            .iter()
            .map(|lease| lease.run(Hold { turn: lease.generation(), token: token.clone() }));
        let failures = Partial::of(holds).await.failures;
        if !failures.is_empty() {
            return Err(Error::mixed(
                format!(
                    "the hold is not confirmed on {}",
                    listed(failures.iter().map(|it| &it.host))
                ),
                failures,
            ));
        }
        Ok(Deployed { preview_token: Some(token), ..self.outcome(picks) })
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
    let mut rollout = Rollout::begin(&clients, service, Action::Promote, backend, operator).await?;
    let hold = rollout.holds().next().cloned().ok_or_else(|| {
        Failure::new(Code::NotHeld, format!("no revision of {} is held", rollout.service))
            .hint("`cutover deploy --hold` holds one")
    })?;
    // A host that has it as its current revision was promoted by an earlier, interrupted run.
    let has_it = |status: &&cutover_protocol::report::ServiceStatus| {
        status.hold.as_ref().map(|it| &it.revision).or(status.revision.as_ref())
            == Some(&hold.revision)
    };
    let others: BTreeSet<_> = rollout
        .leases
        .iter()
        .filter(|it| !has_it(&&it.locked.status))
        .map(|it| it.client.host())
        .collect();
    if !others.is_empty() {
        let failure = Failure::new(
            Code::Mixed,
            format!("hosts are mixed: rev={} is not held on {}", hold.revision, listed(others)),
        );
        return Err(failure.hint("run `cutover deploy --hold` again, or `cutover abort`").into());
    }
    rollout.policy = Some(hold.policy);
    rollout.place(Order::Held, backend)?;
    let source = |lease: &crate::lock::Lease| match lease.locked.status.hold {
        Some(_) => PrepareSource::Held,
        None => PrepareSource::Switched { is_stopped: false },
    };
    let prepared = rollout.prepare(source).await;
    let picks =
        prepared.map(|prepared| PreparedRevision::all(prepared, &hold.revision, hold.sequence));
    rollout.finish_as_filed(picks, files, backend).await
}

pub async fn abort(
    backend: &SshBackend,
    operator: &Operator,
    selector: &Selector,
) -> Result<Aborted, Error> {
    let (clients, service) = backend.connect_to_service(selector).await?;
    let rollout = Rollout::begin(&clients, service, Action::Abort, backend, operator).await?;
    let holding: Vec<_> =
        rollout.leases.iter().filter(|lease| lease.locked.status.hold.is_some()).collect();
    let discards = holding.iter().map(|lease| {
        lease.run(DiscardHold { turn: lease.generation(), intent: rollout.intent.clone() })
    });
    let failures = Partial::of(discards).await.failures;
    if !failures.is_empty() {
        return Err(Error::mixed(
            format!("it is not known what runs on {}", listed(failures.iter().map(|it| &it.host))),
            failures,
        ));
    }
    Ok(Aborted {
        service: rollout.service.clone(),
        revision: rollout.holds().next().map(|hold| hold.revision.clone()),
        hosts: holding.iter().map(|lease| lease.client.host().clone()).collect(),
    })
}
