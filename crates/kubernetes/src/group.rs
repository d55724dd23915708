//! The commands on a whole group. Members go live in order, and none is committed until the last has.

use cutover_backend::group::{GroupReport, MemberOutcome, strangers};
use cutover_backend::{Error, HostFailure, OnHost, RollbackRequest};
use cutover_plan::rollout::install_order;
use cutover_protocol::report::{Action, Health, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{GroupFile, Revision, Selector, Service};

use crate::change::{Change, Pick};
use crate::commands::{Fetched, next_sequence};
use crate::lease::Claim;
use crate::undo::unless_undone;
use crate::{Cluster, names, objects};

/// The members of a group, locked, with what has become of each.
struct Together<'a> {
    changes: Vec<Change<'a>>,
    fates: Vec<MemberOutcome>,
    /// The members that are staged, in that order.
    staged: Vec<usize>,
}

impl Together<'_> {
    fn blame<T>(&mut self, at: usize, outcome: Result<T, Failure>) -> Result<T, Failure> {
        outcome.inspect_err(|_| self.fates[at] = MemberOutcome::Failed)
    }

    /// An accessory is never undone for another's failure.
    async fn go_live(
        &mut self,
        at: usize,
        pick: Pick,
        file: Option<&Service>,
    ) -> Result<(), Failure> {
        let change = &mut self.changes[at];
        let outcome = match change.service.is_accessory() {
            true => change.carry_out(pick, file).await.map(drop),
            false => {
                self.staged.push(at);
                change.stage(pick, file).await
            }
        };
        self.fates[at] = MemberOutcome::Applied;
        self.blame(at, outcome)
    }

    /// Commits all that is staged, or after a failure undoes it.
    async fn end(
        &mut self,
        mut went: Result<(), Failure>,
        files: &[Option<&Service>],
    ) -> Result<(), Failure> {
        // The last has only just been judged.
        for at in self.staged.clone().into_iter().rev().skip(1) {
            if went.is_ok() {
                let confirmed = self.changes[at].confirm().await;
                went = self.blame(at, confirmed);
            }
        }
        let Err(mut cause) = went else {
            for at in self.staged.clone() {
                let committed = self.changes[at].commit(files[at]).await;
                self.blame(at, committed)?;
            }
            // All are live, so one that fails now must not keep the others from their last steps.
            let mut outcome = Ok(());
            for at in self.staged.clone() {
                let finished = self.changes[at].finish(files[at]).await;
                outcome = outcome.and(self.blame(at, finished));
            }
            return outcome;
        };
        for &at in self.staged.iter().rev() {
            let change = &mut self.changes[at];
            let has_changed = change.staged.as_ref().is_some_and(|it| it.has_changed);
            let undone = change.undo(&cause).await;
            if self.fates[at] == MemberOutcome::Applied && has_changed {
                self.fates[at] =
                    if undone.is_ok() { MemberOutcome::RolledBack } else { MemberOutcome::Failed };
            }
            cause = unless_undone(cause, &change.service, undone);
        }
        Err(cause)
    }

    async fn install(
        &mut self,
        group: &GroupFile,
        files: &mut [Fetched<'_>],
    ) -> Result<(), Failure> {
        let next = next_sequence(self.changes.iter().map(|it| &it.found));
        let mut picks = Vec::new();
        // Those that were built have their images already. An accessory keeps its own.
        let mut resolved: Vec<_> = files.iter().map(|fetched| fetched.release.clone()).collect();
        for (at, fetched) in files.iter_mut().enumerate() {
            let change = &self.changes[at];
            let prepared = async {
                let pick = match change.service.is_accessory() {
                    true => change.pick_accessory(fetched, next).await?,
                    false => {
                        for other in &resolved {
                            fetched.release.share_images_of(other);
                        }
                        let pick = change.pick_file(fetched, next).await?;
                        resolved.push(pick.release.pulled_afresh());
                        pick
                    }
                };
                let absent = change.check(&pick).await?;
                Ok((pick, absent))
            };
            let prepared = prepared.await;
            picks.push(self.blame(at, prepared)?);
        }
        // Every member is to know the address of every other.
        for (at, (pick, absent)) in picks.iter().enumerate() {
            let opened = self.changes[at].open(&pick.release, absent).await;
            self.blame(at, opened)?;
        }
        for at in install_order(group).concat() {
            self.go_live(at, picks[at].0.clone(), Some(files[at].file)).await?;
        }
        Ok(())
    }

    /// The members that the group's last change deployed return to what they ran before.
    async fn picks_to_return(
        &self,
        group: &GroupFile,
        to: &RollbackRequest,
    ) -> Result<Vec<(usize, Pick)>, Failure> {
        let sequence = |change: &Change| match change.found.unsettled() {
            _ if change.service.is_accessory() => None,
            Some(_) if !change.found.ledger.is_rolling_back() => Some(u64::MAX),
            _ => change.found.ledger.untold_rollback.or(change
                .found
                .ledger
                .current()
                .map(|it| it.sequence)),
        };
        let newest =
            self.changes.iter().filter(|it| sequence(it).is_some()).max_by_key(|it| sequence(it));
        let newest = newest.ok_or_else(|| {
            Failure::new(Code::NotDeployed, format!("no service of {} is deployed", group.name))
                .hint("run `cutover group install` first")
        })?;
        let returns = |change: &Change| match to.revision {
            Some(_) => sequence(change).is_some(),
            None => sequence(change) == sequence(newest) && change.earlier().is_some(),
        };
        let (mut targets, mut differences) = (Vec::new(), Vec::new());
        for (at, change) in self.changes.iter().enumerate().rev().filter(|(_, it)| returns(it)) {
            let (target, changes) = change.rollback_target(to)?;
            targets.push((at, target));
            differences.push(changes);
        }
        if targets.is_empty() {
            return Err(newest.nothing_earlier(None));
        }
        let secrets = to.choose_secrets(differences, &newest.cluster.sink).await?;
        let mut picks = Vec::new();
        for (at, target) in targets {
            let file = &group.members[at].service;
            picks.push((at, self.changes[at].rolled_back(target, secrets, Some(file))?));
        }
        Ok(picks)
    }
}

impl Cluster {
    /// Takes the group's lock and each member's, for the time of `work`.
    async fn together<T>(
        &self,
        group: &GroupFile,
        (command, action): (&str, Action),
        work: impl AsyncFnOnce(&mut Together<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let command = format!("group {command}");
        let claim = Claim {
            name: names::of_group_lease(&group.name),
            labels: names::with(Default::default(), names::GROUP, &group.name),
            subject: format!("the group {}", group.name),
            holder: self.operator.as_holder(&command),
            wait: self.wait_lock,
        };
        let lease = self.acquire(claim, None).await?;
        let begin = group.members.iter().map(|member| {
            let action = if member.service.name.is_accessory() { Action::Start } else { action };
            self.begin(member.service.name.clone(), action, &command, Some(member.name.clone()))
        });
        // The group's lock keeps two such commands from each getting some.
        let (mut changes, mut refusal) = (Vec::new(), None);
        for begun in futures_util::future::join_all(begin).await {
            match begun {
                Ok(change) => changes.push(change),
                Err(failure) => refusal = refusal.or(Some(failure)),
            }
        }
        let mut together = Together {
            fates: vec![MemberOutcome::Skipped; changes.len()],
            changes,
            staged: Vec::new(),
        };
        let outcome = match refusal {
            Some(failure) => Err(failure),
            None => work(&mut together).await,
        };
        futures_util::future::join_all(together.changes.into_iter().map(|it| it.lease.release()))
            .await;
        lease.release().await;
        outcome
    }

    fn report(
        &self,
        group: &GroupFile,
        fates: &[MemberOutcome],
        outcome: Result<(), Failure>,
    ) -> GroupReport {
        GroupReport::new(group, fates, outcome.err().map(|failure| self.blame(failure)))
    }

    /// Also tells of those that are no member's any more.
    async fn statuses_of(&self, group: &GroupFile) -> Result<Vec<OnHost<ServiceStatus>>, Failure> {
        let statuses =
            self.tag(self.statuses(&Selector::of_group(&group.name), &[]).await?).answers;
        strangers(group, &statuses).into_iter().for_each(&*self.sink);
        Ok(statuses)
    }

    /// The report of an install that cannot begin, because an accessory is absent or stopped.
    fn check_accessories(
        &self,
        group: &GroupFile,
        statuses: &[OnHost<ServiceStatus>],
    ) -> Option<GroupReport> {
        let (mut fates, mut failures) = (Vec::new(), Vec::new());
        for file in group.members.iter().map(|member| &member.service) {
            let state = match statuses
                .iter()
                .find(|it| it.value.service == file.name && it.value.is_deployed)
            {
                _ if !file.name.is_accessory() => None,
                None => Some("is absent"),
                Some(status) => (status.value.health == Health::Stopped).then_some("is stopped"),
            };
            fates.push(if state.is_some() {
                MemberOutcome::Failed
            } else {
                MemberOutcome::Skipped
            });
            failures.extend(state.map(|state| {
                let start = format!(
                    "cutover start -f {}",
                    shell_words::quote(&file.path.to_string_lossy())
                );
                let message =
                    format!("the accessory {} {state}, so nothing was changed", file.name);
                let hint = format!("run `{start}`, or install with `--start-accessories`");
                HostFailure::new(
                    &self.host,
                    Failure::new(Code::AccessoryAbsent, message).hint(hint),
                )
            }));
        }
        (!failures.is_empty()).then(|| GroupReport::new(group, &fates, Some(Error::from(failures))))
    }

    pub(crate) async fn install_group(
        &self,
        group: &GroupFile,
        base: Option<Revision>,
        start_accessories: bool,
    ) -> Result<GroupReport, Failure> {
        let mut files = Vec::new();
        for member in &group.members {
            files.push(self.fetch(&member.service, base.clone()).await?);
        }
        let statuses = self.statuses_of(group).await?;
        if let Some(report) =
            self.check_accessories(group, &statuses).filter(|_| !start_accessories)
        {
            return Ok(report);
        }
        for fetched in files.iter_mut().filter(|it| !it.file.name.is_accessory()) {
            self.build(fetched).await?;
        }
        let install = async |together: &mut Together<'_>| {
            let went = together.install(group, &mut files).await;
            let files: Vec<_> = group.members.iter().map(|it| Some(&it.service)).collect();
            let outcome = together.end(went, &files).await;
            for change in
                together.changes.iter().filter(|it| outcome.is_err() && it.staged.is_none())
            {
                if change.found.ledger.current().is_none() && change.found.workloads.is_empty() {
                    // Its Service, which would lead nowhere.
                    objects::settle(change.api, &change.service, None).await.ok();
                }
            }
            Ok(self.report(group, &together.fates, outcome))
        };
        self.together(group, ("install", Action::Deploy), install).await
    }

    pub(crate) async fn return_group(
        &self,
        group: &GroupFile,
        to: &RollbackRequest,
    ) -> Result<GroupReport, Failure> {
        let roll_back = async |together: &mut Together<'_>| {
            let mut went = Ok(());
            let picks = together.picks_to_return(group, to).await?;
            for (at, pick) in &picks {
                let checked = together.changes[*at].check(pick).await;
                went = went.and(together.blame(*at, checked).map(drop));
            }
            for (at, pick) in picks {
                if went.is_ok() {
                    went = together.go_live(at, pick, None).await;
                }
            }
            let outcome = together.end(went, &vec![None; group.members.len()]).await;
            Ok(self.report(group, &together.fates, outcome))
        };
        self.together(group, ("rollback", Action::Rollback), roll_back).await
    }

    pub(crate) async fn uninstall_group(&self, group: &GroupFile) -> Result<GroupReport, Failure> {
        self.statuses_of(group).await?;
        let uninstall = async |together: &mut Together<'_>| {
            let mut outcome = Ok(());
            for at in (0..together.changes.len()).rev() {
                if outcome.is_ok() && !together.changes[at].service.is_accessory() {
                    together.fates[at] = MemberOutcome::Applied;
                    let deleted = together.changes[at].delete(false).await;
                    outcome = together.blame(at, deleted).map(drop);
                }
            }
            Ok(self.report(group, &together.fates, outcome))
        };
        self.together(group, ("uninstall", Action::Stop), uninstall).await
    }
}
