//! The commands on a whole group.
//!
//! Members go live in order, but all stay provisional until the last has. So a failure, or the end of
//! the CLI, leaves every service of the group as it was.

mod install;
mod together;
mod undo;

use cutover_backend::group::MemberOutcome;
pub use cutover_backend::group::{GroupReport, strangers};
use cutover_protocol::agent::Status;
use cutover_protocol::report::Action;
use cutover_spec::{GroupFile, Host, Member, Placement, Selector};

pub use self::install::install;
pub use self::undo::{rollback, uninstall};
use crate::agent_client::AgentClient;
use crate::lock::numbered;
use crate::placement::placing::Order;
use crate::release::Release;
use crate::rollout::Rollout;
use crate::{Error, Operator, Partial, SshBackend};

/// Whether all members of the host are spread or daemons, which it can fetch later.
fn may_miss(group: &GroupFile, host: &Host) -> bool {
    let mut own = group.members.iter().filter(|member| member.service.hosts.contains(host));
    own.all(|member| member.service.placement != Placement::Each)
}

/// Takes the group's lock, then each member's, and gives a rollout for each member.
async fn lock<'a>(
    clients: &'a [AgentClient],
    group: &GroupFile,
    command: &str,
    action: Action,
    releases: &[Release<'_>],
    backend: &SshBackend,
    operator: &Operator,
) -> Result<Vec<Rollout<'a>>, Error> {
    let claim = backend.lock_request(operator, format!("group {command}"));
    claim.group(clients, &group.name).await?;
    let mut rollouts = Vec::new();
    for Member { name, service, .. } in &group.members {
        // In the order of the member's own file, whose first host decides on the image.
        let own = service.hosts.iter().filter_map(|host| {
            clients.iter().find(|it| it.host() == host && it.target.serves(service))
        });
        let release = releases.iter().find(|release| release.service.name == service.name);
        let leases =
            claim.service(own, &service.name, Some(name), release.map(Release::base)).await?;
        let action = if service.name.is_accessory() { Action::Start } else { action };
        let mut rollout = Rollout {
            service: service.name.clone(),
            intent: numbered(operator.intent(action), &leases),
            leases,
            policy: (action == Action::Deploy).then(|| service.policy.clone()),
        };
        match action {
            Action::Deploy if !rollout.leases.is_empty() => {
                rollout.place(Order::File(service), backend)?
            }
            Action::Rollback => rollout.place(Order::AsStored, backend)?,
            _ => {}
        }
        rollouts.push(rollout);
    }
    Ok(rollouts)
}

async fn tell_of_strangers(
    clients: &[AgentClient],
    group: &GroupFile,
    backend: &SshBackend,
) -> Result<(), Error> {
    let ask = async |client: &AgentClient| {
        Ok(client.tag(client.ask(Status { selector: Selector::of_group(&group.name) }).await?))
    };
    let statuses = Partial::of(clients.iter().map(ask)).await.whole()?.concat();
    strangers(group, &statuses).into_iter().for_each(&*backend.sink);
    Ok(())
}
