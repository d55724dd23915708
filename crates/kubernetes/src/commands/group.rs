//! Deploys, rolls back and uninstalls an app, under its group's lock and those of all its members.

use cutover_backend::group::{GroupReport, MemberOutcome, check_accessories, former_members};
use cutover_backend::{DeployRequest, EventSource, OnHost, RollbackRequest};
use cutover_plan::revisions::{self, NoRollback, ServiceHistory};
use cutover_plan::rollout::install_order;
use cutover_protocol::status::{Action, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{GroupFile, Runnable, Selector, Service};
use futures_util::future::join_all;

use super::{delete, status};
use crate::cluster::Cluster;
use crate::names;
use crate::rollout::prepare::{self, ResolvedFile, Rollback};
use crate::rollout::{ServiceRollout, executor, ungrouped};
use crate::service_lock::LockedService;
use crate::state::PreparedRevision;
use crate::state::lease::LockRequest;

fn is_accessory(file: &Service) -> bool {
    file.template.kind.is_accessory()
}

/// Holds the lock of a whole group and each member's for the time of `work`.
async fn with_locks(
    cluster: &Cluster,
    group: &GroupFile,
    command: &str,
    action: Action,
    work: impl AsyncFnOnce(&[LockedService<'_>]) -> Result<GroupReport, Failure>,
) -> Result<GroupReport, Failure> {
    let request = LockRequest {
        name: names::of_group_lease(&group.name),
        labels: names::with(Default::default(), names::GROUP, &group.name),
        subject: format!("the group {}", group.name),
        holder: cluster.operator.as_holder(command),
        source: EventSource { host: cluster.host.clone(), member: None },
    };
    // The group's lock keeps two such commands from each getting some of the members' locks.
    let lock = if group.is_whole { Some(request.acquire(cluster).await?) } else { None };
    let requests = group.members.iter().map(|member| {
        let action = if is_accessory(&member.service) { Action::Start } else { action };
        let service = member.service.name.clone();
        LockedService::acquire(
            cluster,
            service,
            action,
            command,
            group.is_whole.then(|| member.name.clone()),
        )
    });
    let (mut members, mut refusal) = (Vec::new(), None);
    for result in join_all(requests).await {
        match result {
            Ok(member) => members.push(member),
            Err(failure) => refusal = refusal.or(Some(failure)),
        }
    }
    let result = match refusal {
        Some(failure) => Err(failure),
        None => work(&members).await,
    };
    join_all(members.into_iter().map(|member| member.lock.release())).await;
    if let Some(lock) = lock {
        lock.release().await;
    }
    result
}

/// The report of a command that one member has failed before any has changed.
fn refused(cluster: &Cluster, group: &GroupFile, member: usize, failure: Failure) -> GroupReport {
    let mut outcomes = vec![MemberOutcome::Skipped; group.members.len()];
    outcomes[member] = MemberOutcome::Failed;
    GroupReport::new(group, &outcomes, Some(cluster.error(failure)))
}

/// Rolls out each revision to the member at its index, in this order.
async fn roll_out(
    cluster: &Cluster,
    group: &GroupFile,
    members: &[LockedService<'_>],
    revisions: &[(usize, PreparedRevision)],
) -> GroupReport {
    let mut rollouts = Vec::new();
    for &(index, ref next) in revisions {
        let is_rollback = members[index].intent.action == Action::Rollback;
        let file = (!is_rollback).then_some(&group.members[index].service);
        match ServiceRollout::check(&members[index], next, file).await {
            Ok(rollout) => rollouts.push(rollout),
            Err(failure) => return refused(cluster, group, index, failure),
        }
    }
    let (results, result) = executor::run(&mut rollouts).await;
    let mut outcomes = vec![MemberOutcome::Skipped; members.len()];
    for ((index, _), outcome) in revisions.iter().zip(results) {
        outcomes[*index] = outcome;
    }
    let services = if result.is_ok() {
        rollouts.iter().map(ServiceRollout::result).collect()
    } else {
        Vec::new()
    };
    let error = result.err().map(|failure| cluster.error(failure));
    GroupReport { services, ..GroupReport::new(group, &outcomes, error) }
}

/// Also reports the services that are no member any more.
async fn statuses(
    cluster: &Cluster,
    group: &GroupFile,
) -> Result<Vec<OnHost<ServiceStatus>>, Failure> {
    let statuses = status::statuses(cluster, &Selector::of_group(&group.name), &[]).await?;
    let statuses = cluster.answers(statuses).answers;
    former_members(group, &statuses).into_iter().for_each(&*cluster.sink);
    Ok(statuses)
}

pub async fn deploy(
    cluster: &Cluster,
    group: &GroupFile<Runnable>,
    request: &DeployRequest,
) -> Result<GroupReport, Failure> {
    let mut files = Vec::new();
    for service in group.services() {
        files.push(ResolvedFile::new(cluster, service, request).await?);
    }
    let group = &group.clone().map(Service::from);
    ungrouped::check(cluster, &Vec::from_iter(group.services())).await?;
    if group.is_whole {
        let (statuses, place) = (statuses(cluster, group).await?, (&[&cluster.host][..], false));
        if let Some(report) = check_accessories(group, request.accessories, &statuses, place) {
            return Ok(report);
        }
    }
    for file in files.iter_mut().filter(|file| !file.release.is_accessory()) {
        file.build(cluster).await?;
    }
    let install = async |members: &[LockedService<'_>]| {
        let sequence = prepare::next_sequence(cluster.api().await?, &group.name).await?;
        // Members that name one tag get one image. An accessory keeps its own.
        let mut resolved: Vec<_> = files.iter().map(|file| file.release.clone()).collect();
        let mut revisions = Vec::new();
        for (index, file) in files.iter_mut().enumerate() {
            let prepared = if file.release.is_accessory() {
                file.prepare_accessory(&members[index], sequence).await
            } else {
                for other in &resolved {
                    file.release.share_images_of(other);
                }
                let prepared = file.prepare(&members[index], sequence).await;
                resolved.push(file.release.freshly_pulled());
                prepared
            };
            match prepared {
                Ok(next) => revisions.push((index, next)),
                Err(failure) => return Ok(refused(cluster, group, index, failure)),
            }
        }
        let order = install_order(group).concat().into_iter();
        let revisions: Vec<_> = order.map(|index| revisions[index].clone()).collect();
        Ok(roll_out(cluster, group, members, &revisions).await)
    };
    with_locks(cluster, group, request.command(), Action::Deploy, install).await
}

pub async fn roll_back(
    cluster: &Cluster,
    group: &GroupFile,
    request: &RollbackRequest,
) -> Result<GroupReport, Failure> {
    let roll_back = async |members: &[LockedService<'_>]| {
        let file = |index: usize| &group.members[index].service;
        let history = |index| {
            if is_accessory(file(index)) {
                ServiceHistory::default()
            } else {
                members[index].snapshot.history()
            }
        };
        let histories: Vec<_> = (0..members.len()).map(history).collect();
        let targets = match revisions::group_rollback(&histories, request.revision.as_ref()) {
            Ok(targets) => targets,
            Err(NoRollback::NothingEarlier(index)) => {
                return Err(prepare::not_kept(&members[index], None));
            }
            Err(NoRollback::NotDeployed) => {
                let message = format!("no service of {} is deployed", group.name);
                return Err(
                    Failure::new(Code::NotDeployed, message).hint("run `cutover deploy` first")
                );
            }
        };
        let (mut order, mut rollbacks) = (Vec::new(), Vec::new());
        for (index, target) in targets.into_iter().rev() {
            order.push(index);
            rollbacks.push(Rollback { locked: &members[index], target, file: Some(file(index)) });
        }
        let prepared = Rollback::prepare_all(cluster, &rollbacks, request).await?;
        let revisions: Vec<_> = order.into_iter().zip(prepared).collect();
        Ok(roll_out(cluster, group, members, &revisions).await)
    };
    with_locks(cluster, group, &request.command, Action::Rollback, roll_back).await
}

pub async fn uninstall(cluster: &Cluster, group: &GroupFile) -> Result<GroupReport, Failure> {
    statuses(cluster, group).await?;
    let uninstall = async |members: &[LockedService<'_>]| {
        let mut outcomes = vec![MemberOutcome::Skipped; members.len()];
        for (index, member) in members.iter().enumerate().rev() {
            if is_accessory(&group.members[index].service) {
                continue;
            }
            if let Err(failure) = delete::delete(member, false).await {
                outcomes[index] = MemberOutcome::Failed;
                return Ok(GroupReport::new(group, &outcomes, Some(cluster.error(failure))));
            }
            outcomes[index] = MemberOutcome::Applied;
        }
        Ok(GroupReport::new(group, &outcomes, None))
    };
    with_locks(cluster, group, "group uninstall", Action::Stop, uninstall).await
}
