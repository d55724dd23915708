//! The commands that take things away. Only `delete`, when asked, removes a volume.

use cutover_backend::{Removed, the_only};
use cutover_protocol::agent::{Delete, Prune};
use cutover_protocol::bridge::Access;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, Selector};
use serde::Serialize;

use crate::agent_client::AgentClient;
use crate::fleet::selected;
use crate::listed;
use crate::lock::{Claim, Lease};
use crate::{Error, HostFailure, Operator, Partial, SshBackend};

#[derive(Debug, Clone, Serialize)]
pub struct Pruned {
    #[serde(flatten)]
    pub place: Removed,
    pub images: Vec<String>,
}

fn place(lease: &Lease) -> Removed {
    Removed { host: lease.link.host().clone(), service: lease.locked.turn.service.clone() }
}

/// Leases every selected service before anything is changed.
pub(crate) async fn lease_selected<'a>(
    links: &'a [AgentClient],
    claim: Claim,
    selector: &Selector,
) -> Result<Vec<Lease<'a>>, Error> {
    let mut leases = Vec::new();
    let mut services = selected(links, selector).await?;
    match services.len() {
        // Of an accessory that was deleted, only volumes are left, and no status shows those.
        0 => services.extend(selector.to_string().parse()),
        _ if selector.is_glob() => {}
        _ => services = [the_only(selector, services)?].into(),
    }
    for service in services {
        leases.extend(claim.service(links, &service, None, None).await?);
    }
    Ok(leases)
}

fn is_present(lease: &Lease) -> bool {
    lease.locked.status.is_deployed || !lease.locked.status.replicas.is_empty()
}

pub async fn prune(
    reach: &SshBackend,
    operator: &Operator,
    selector: &Selector,
) -> Result<Vec<Pruned>, Error> {
    let links = reach.connect(Access::Change).await?.whole()?;
    let leases = lease_selected(&links, reach.claim_for(operator, "prune"), selector).await?;
    let prune = async |lease: &Lease| {
        Ok(Pruned {
            images: lease.link.ask(Prune { turn: lease.turn() }).await?,
            place: place(lease),
        })
    };
    Partial::of(leases.iter().filter(|lease| is_present(lease)).map(prune)).await.whole()
}

pub async fn delete(
    reach: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    volumes: bool,
) -> Result<Vec<Removed>, Error> {
    let links = reach.connect(Access::Change).await?.whole()?;
    let leases = lease_selected(&links, reach.claim_for(operator, "delete"), selector).await?;
    let delete_all = |volumes| {
        Partial::of(
            leases.iter().map(move |lease| lease.run(Delete { turn: lease.turn(), volumes })),
        )
    };
    // A volume that several of them use can go only after all of them. What fails here fails again below.
    if volumes && leases.len() > links.len() {
        delete_all(false).await;
    }
    let deletions = delete_all(volumes).await;
    if !deletions.failures.is_empty() {
        let hosts = listed(deletions.failures.iter().map(|it| &it.host));
        return Err(Error::mixed(
            format!("something may still run on {hosts}"),
            deletions.failures,
        ));
    }
    Ok(leases.iter().filter(|lease| is_present(lease)).map(place).collect())
}

/// A reset takes all that a host has, so with `-e` it is only for hosts that have nothing else.
async fn check_only(reach: &SshBackend, group: &Group) -> Result<(), Error> {
    let statuses = crate::status(reach, &Selector::new("*"), &[]).await?.whole()?;
    let Some(other) = statuses.iter().find(|it| it.value.service.group != *group) else {
        return Ok(());
    };
    let message =
        format!("a reset would also remove {}, which is not of {group}", other.value.service);
    let hint = "`cutover delete '*' --yes` removes only this environment; to remove all, leave \
                out `-e` and name the hosts with `--hosts`";
    Err(HostFailure::new(&other.host, Failure::new(Code::Usage, message).hint(hint)).into())
}

pub async fn reset(reach: &SshBackend) -> Result<(), Error> {
    if let Some(claim) = reach.claim.as_ref().filter(|it| it.environment.is_some()) {
        check_only(reach, &claim.group).await?;
    }
    let reach = SshBackend { claim: None, ..reach.clone() };
    let failures = reach.connect(Access::Reset).await?.failures;
    if failures.is_empty() {
        return Ok(());
    }
    let is_mixed = failures.len() < reach.targets.len();
    let message =
        format!("not all hosts were reset: {} failed", listed(failures.iter().map(|it| &it.host)));
    Err(if is_mixed { Error::mixed(message, failures) } else { failures.into() })
}
