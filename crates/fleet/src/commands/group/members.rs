//! Locks the members of a group, prepares them, and rolls them out in order.

use std::collections::BTreeMap;

use cutover_backend::group::{GroupReport, former_members};
use cutover_plan::rollout::MemberOutcome;
use cutover_protocol::agent::Status;
use cutover_protocol::status::Action;
use cutover_spec::{GroupFile, Host, Member, Placement, Secret, Selector};
use futures_util::future::try_join_all;

use crate::agent_client::AgentClient;
use crate::hooks::Masks;
use crate::placement::assignment::PlacementChange;
use crate::release::Release;
use crate::rollout::{Driver, Executor, LeasedService, PreparedRevision};
use crate::{Error, HostFailure, Operator, Partial, SshBackend};

/// What each member that takes part has prepared, by the member's index.
pub type PreparedMembers = BTreeMap<usize, Vec<PreparedRevision>>;

/// The index of a member that failed before any has started, and why.
pub type MemberFailure = (usize, Error);

/// Whether all members of the host are spread or daemons, which it can fetch later.
pub fn may_miss(group: &GroupFile, host: &Host) -> bool {
    let mut own = group.members.iter().filter(|member| member.service.hosts.contains(host));
    own.all(|member| member.service.placement != Placement::Each)
}

/// Takes the group's lock, then each member's, and gives a rollout for each member.
pub async fn lock<'a>(
    clients: &'a [AgentClient],
    group: &GroupFile,
    command: &str,
    action: Action,
    releases: &[Release<'_>],
    backend: &SshBackend,
    operator: &Operator,
) -> Result<Vec<LeasedService<'a>>, Error> {
    let claim = backend.lock_request(operator, format!("group {command}"));
    claim.group(clients, &group.name).await?;
    let mut members = Vec::new();
    for Member { name, service, .. } in &group.members {
        // In the order of the member's own file, whose first host decides on the image.
        let own = service.hosts.iter().filter_map(|host| {
            clients.iter().find(|client| client.host() == host && client.target.serves(service))
        });
        let release = releases.iter().find(|release| release.service.name == service.name);
        let leases =
            claim.service(own, &service.name, Some(name), release.map(Release::base)).await?;
        let action = if service.is_accessory() { Action::Start } else { action };
        let mut leased = LeasedService::new(service.name.clone(), leases, operator.intent(action));
        leased.policy = (action == Action::Deploy).then(|| service.policy.clone());
        match action {
            Action::Deploy if !leased.leases.is_empty() => {
                leased.place(PlacementChange::File(service), backend)?
            }
            Action::Rollback => leased.place(PlacementChange::AsStored, backend)?,
            _ => {}
        }
        members.push(leased);
    }
    Ok(members)
}

pub async fn warn_of_former_members(
    clients: &[AgentClient],
    group: &GroupFile,
    backend: &SshBackend,
) -> Result<(), Error> {
    let ask = async |client: &AgentClient| {
        Ok(client.tag(client.ask(Status { selector: Selector::of_group(&group.name) }).await?))
    };
    let statuses = Partial::of(clients.iter().map(ask)).await.whole()?.concat();
    former_members(group, &statuses).into_iter().for_each(&*backend.sink);
    Ok(())
}

/// Prepares the chosen members side by side, so that what can fail early fails before any starts.
pub async fn prepare(
    chosen: impl Iterator<Item = usize>,
    prepare: impl AsyncFn(usize) -> Result<Vec<PreparedRevision>, HostFailure>,
) -> Result<PreparedMembers, MemberFailure> {
    let one = async |member| match prepare(member).await {
        Ok(wanted) => Ok((member, wanted)),
        Err(failure) => Err((member, failure.into())),
    };
    Ok(try_join_all(chosen.map(one)).await?.into_iter().collect())
}

/// `waves` may name members that are not prepared, which are left alone.
pub async fn roll_out(
    group: &GroupFile,
    members: &[LeasedService<'_>],
    (mut prepared, mut waves): (PreparedMembers, Vec<Vec<usize>>),
    clients: &[AgentClient],
    fetched: &[Secret],
    backend: &SshBackend,
) -> Result<GroupReport, MemberFailure> {
    for wave in &mut waves {
        wave.retain(|member| prepared.contains_key(member));
    }
    let files: Vec<_> = group.members.iter().map(|member| &member.service).collect();
    let masks = Masks::gather(clients, &files, &files, fetched).await;
    let mut executors = Vec::new();
    for (member, (file, leased)) in files.iter().zip(members).enumerate() {
        executors.push(match prepared.remove(&member) {
            None => Executor::new(leased, Vec::new()),
            Some(wanted) => Executor::new(leased, wanted)
                .with_file(file, masks.clone(), Partial::default(), backend)
                .await
                .map_err(|error| (member, error))?,
        });
    }
    let driver = Driver::new(executors, &waves);
    driver.run().await;
    Ok(GroupReport::new(group, &driver.member_outcomes(), driver.error()))
}

/// The report of a command that has changed nothing.
pub async fn not_started(
    group: &GroupFile,
    members: &[LeasedService<'_>],
    (member, error): MemberFailure,
) -> GroupReport {
    let mut outcomes = vec![MemberOutcome::Skipped; members.len()];
    outcomes[member] = MemberOutcome::Failed;
    GroupReport::new(
        group,
        &outcomes,
        members[member].abort_on_failure(Err::<(), _>(error)).await.err(),
    )
}
