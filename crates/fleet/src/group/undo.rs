//! `group rollback` and `group uninstall`. Both go in reverse order, and leave accessories alone.

use std::collections::BTreeMap;

use cutover_backend::RollbackRequest;
use cutover_plan::revision::{self, RevisionStatus};
use cutover_protocol::agent::Delete;
use cutover_protocol::bridge::Access;
use cutover_protocol::report::Action;
use cutover_protocol::{Code, Failure};
use cutover_spec::GroupFile;

use super::together::Together;
use super::{GroupReport, MemberOutcome, lock, may_miss, tell_of_strangers};
use crate::rollout::Rollout;
use crate::{Error, Operator, Partial, SshBackend};

/// Undoes the group's last change: the members that it deployed return to what they ran before.
pub async fn rollback(
    backend: &SshBackend,
    operator: &Operator,
    group: &GroupFile,
    to: RollbackRequest,
) -> Result<GroupReport, Error> {
    let (ref backend, clients) =
        backend.connect_excusing(Access::Change, |host| may_miss(group, host)).await?;
    let rollouts =
        lock(&clients, group, "rollback", Action::Rollback, &[], backend, operator).await?;
    let sequence = |rollout: &Rollout| {
        revision::newest_running(&rollout.held())
            .filter(|_| !rollout.service.is_accessory())
            .map(|held| held.sequence)
    };
    let last = rollouts.iter().filter_map(sequence).max().ok_or_else(|| {
        Failure::new(Code::NotDeployed, format!("no service of {} is deployed", group.name))
            .hint("run `cutover group install` first")
    })?;
    // The rerun of a rollback that was cut short in its commit undoes the same change, and no earlier one.
    let undone = |rollout: &Rollout| {
        rollout.untold_rollback()?;
        let (own, held) = (sequence(rollout)?, rollout.held().concat());
        let left =
            held.iter().filter(|it| it.standing == RevisionStatus::RolledBack && it.sequence > own);
        left.map(|held| held.sequence).min()
    };
    let last = rollouts.iter().filter_map(undone).fold(last, u64::max);
    let target = |rollout: &Rollout| match (sequence(rollout)?, &to.revision) {
        (_, Some(named)) => Some(named.clone()),
        (own, None) => rollout
            .untold_rollback()
            .or_else(|| revision::to_roll_back_to(&rollout.held()).filter(|_| own == last)),
    };
    let targets: BTreeMap<_, _> =
        rollouts.iter().enumerate().filter_map(|(at, it)| Some((at, target(it)?))).collect();
    if let Some(newest) =
        rollouts.iter().find(|it| targets.is_empty() && sequence(it) == Some(last))
    {
        return Err(newest.nothing_earlier().into());
    }

    let mut together = Together::new(&rollouts);
    let prepare =
        async |at: usize| rollouts[at].prepare_rollback(&targets[&at], &backend.sink).await;
    let prepared = together.prepare(targets.keys().copied(), prepare).await;
    let picks = together.picks.clone();
    let changes = targets.iter().filter_map(|(at, target)| {
        Some(rollouts[*at].secret_changes(target, picks[*at].as_deref()?))
    });
    // There is nothing to ask about a rollback that cannot run.
    let changes = if prepared.is_ok() { changes.collect() } else { Vec::new() };
    let choice = to.choose_secrets(changes, &backend.sink).await?;
    let apply_choice = async |at: usize| {
        let picks = picks[at].clone().unwrap_or_default();
        rollouts[at].apply_secret_choice(&targets[&at], picks, choice).await
    };
    let went = async {
        prepared?;
        together.prepare(targets.keys().copied(), apply_choice).await?;
        together.plot(group, &clients, &[], backend).await?;
        for at in targets.keys().rev() {
            together.go_live(&[*at]).await?;
        }
        Ok(())
    };
    let went = went.await;
    let error = together.end(went).await;
    Ok(GroupReport::new(group, &together.fates, error))
}

pub async fn uninstall(
    backend: &SshBackend,
    operator: &Operator,
    group: &GroupFile,
) -> Result<GroupReport, Error> {
    let clients = backend.connect(Access::Change).await?.whole()?;
    let rollouts = lock(&clients, group, "uninstall", Action::Stop, &[], backend, operator).await?;
    tell_of_strangers(&clients, group, backend).await?;
    let mut fates = vec![MemberOutcome::Skipped; rollouts.len()];
    for (at, rollout) in
        rollouts.iter().enumerate().rev().filter(|(_, it)| !it.service.is_accessory())
    {
        let deletions = rollout
            .leases
            .iter()
            .map(|lease| lease.run(Delete { turn: lease.generation(), volumes: false }));
        let failures = Partial::of(deletions).await.failures;
        if !failures.is_empty() {
            fates[at] = MemberOutcome::Failed;
            return Ok(GroupReport::new(
                group,
                &fates,
                Some(Error::mixed(format!("{} may still run", rollout.service), failures)),
            ));
        }
        fates[at] = MemberOutcome::Applied;
    }
    Ok(GroupReport::new(group, &fates, None))
}
