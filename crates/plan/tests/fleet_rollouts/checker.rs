//! The promises of docs/batches.md and docs/groups.md, checked against the steps and the simulated hosts.
//! It uses none of the machine's functions, and reads only its final report.

use std::collections::BTreeSet;

use cutover_plan::rollout::{
    Command, Conclusion, MemberOutcome, Operation, Outcome, Rollout, Scope, Step, StepResult,
    TaskHosts,
};
use cutover_spec::{Amount, BatchStrategy, Hook, OnFailure, StepAction};

use crate::hosts::{Fleet, Phase, Service};
use crate::scenario::{Member, Release, Scenario};

macro_rules! require {
    ($condition:expr, $($why:tt)*) => {
        if !$condition {
            return Err(format!($($why)*));
        }
    };
}

pub struct Checker<'a> {
    scenario: &'a Scenario,
    members: Vec<Seen>,
    /// The operations that failed, in order.
    failures: Vec<Operation>,
}

/// What has been seen of one member.
#[derive(Default)]
struct Seen {
    before: Vec<Option<Release>>,
    failed: BTreeSet<usize>,
    /// The hosts whose turn forward has started.
    started: BTreeSet<usize>,
    analyzed: BTreeSet<usize>,
    shadowed: BTreeSet<usize>,
    /// The hooks that have passed on the way forward, each with its first host.
    passed: BTreeSet<(Hook, usize, usize)>,
    /// Something has failed that no limit tolerates.
    is_doomed: bool,
    /// A host has not done as it was told, so revisions may overlap.
    is_out_of_control: bool,
    has_begun: bool,
    has_ended: bool,
}

/// The number of each host's batch under `serial`.
fn batch_numbers(member: &Member) -> Vec<usize> {
    let serial = &member.strategy.batching.serial;
    let (mut numbers, mut batch) = (Vec::new(), 0);
    while numbers.len() < member.wanted.len() {
        let size = match serial.get(batch).or(serial.last()) {
            Some(Amount::Count(size)) if !member.recreates && !member.is_atomic => *size as usize,
            _ => member.wanted.len(),
        };
        numbers.extend(vec![batch; size]);
        batch += 1;
    }
    numbers.truncate(member.wanted.len());
    numbers
}

/// It is true of anything but a task.
fn task_is_done(member: &Member, service: &Service) -> bool {
    let has_run = |agent: &crate::hosts::Agent| agent.task_ran == Some(member.wanted[0].0);
    match member.task {
        None => true,
        Some(TaskHosts::First) => service.agents.iter().any(has_run),
        Some(TaskHosts::Each) => service.agents.iter().all(has_run),
    }
}

fn is_linear(member: &Member) -> bool {
    member.is_atomic
        || member.recreates
        || member.strategy.batching.strategy == BatchStrategy::Linear
}

fn is_over_a_limit(member: &Member, failed: &BTreeSet<usize>) -> bool {
    let limits = member.strategy.batching.tolerance;
    if member.is_atomic
        || member.recreates
        || limits.is_fatal
        || (limits.hosts, limits.percentage) == (None, None)
    {
        return !failed.is_empty();
    }
    let numbers = batch_numbers(member);
    let is_batch_over = |host: &usize| {
        let size = numbers.iter().filter(|number| **number == numbers[*host]).count();
        let down = failed.iter().filter(|other| numbers[**other] == numbers[*host]).count();
        limits.percentage.is_some_and(|most| down as f64 / size as f64 > f64::from(most) / 100.0)
    };
    limits.hosts.is_some_and(|most| failed.len() as u32 > most) || failed.iter().any(is_batch_over)
}

impl<'a> Checker<'a> {
    pub fn new(scenario: &'a Scenario, fleet: &Fleet) -> Self {
        let seen = |service: &Service| Seen {
            before: service.agents.iter().map(|agent| agent.committed).collect(),
            failed: (0..service.agents.len())
                .filter(|host| !service.agents[*host].is_connected)
                .collect(),
            ..Seen::default()
        };
        Self { scenario, members: fleet.0.iter().map(seen).collect(), failures: Vec::new() }
    }

    fn is_stopped(&self, member: usize) -> bool {
        let seen = &self.members[member];
        seen.is_doomed || is_over_a_limit(&self.scenario.members[member], &seen.failed)
    }

    fn goes_past_failures(&self, member: usize) -> bool {
        self.scenario.command == Command::Rollback && !self.scenario.members[member].is_atomic
    }

    pub fn started(&mut self, step: &Step, running: &[Step], fleet: &Fleet) -> Result<(), String> {
        use Operation::*;
        let (file, seen) = (&self.scenario.members[step.member], &self.members[step.member]);
        let is_call =
            |step: &Step| matches!(step.operation, Stage | Swap | Commit { .. } | RunHook { .. });
        let calls: Vec<_> =
            running.iter().filter(|other| other.member == step.member && is_call(other)).collect();
        if is_call(step) && !file.is_atomic {
            let forks = file.strategy.batching.forks.unwrap_or(u32::MAX);
            require!((calls.len() as u32) < forks, "more hosts are at work than `forks` allows");
        }
        require!(
            !is_call(step) || calls.iter().all(|other| other.hosts != step.hosts),
            "a host has two steps at once"
        );
        let is_forward = !step.is_rollback;
        if is_forward && matches!(step.operation, Analyze | Swap) {
            let has_shadow = file.policy.as_ref().is_some_and(|policy| policy.shadow.is_some());
            let is_tested = |host: &usize| {
                seen.shadowed.contains(host)
                    || seen.before[*host].is_some_and(|old| old.0 == file.wanted[*host].0)
            };
            require!(
                !has_shadow || step.hosts.iter().all(is_tested),
                "a revision gets users before its shadow step has passed"
            );
        }
        match step.operation {
            Shadow => require!(is_forward, "a rollback waits for a shadow step"),
            Begin => self.check_order_of_members(step.member, fleet)?,
            RunHook { hook, index } => self.check_hook(step, hook, index, fleet)?,
            RunTask => self.check_task(step, running, fleet)?,
            Stage if is_forward => self.check_stage(step, fleet)?,
            Swap if is_forward => self.check_swap(step, fleet)?,
            Commit { .. } if is_forward => self.check_commit(step, fleet)?,
            PrepareRevert | Delete => {
                require!(!file.is_atomic, "an atomic change is reverted after its commit");
                let numbers = batch_numbers(file);
                let is_waiting = |(host, agent): (usize, &crate::hosts::Agent)| {
                    numbers[host] > numbers[step.host()] && agent.committed != seen.before[host]
                };
                let is_first = !fleet.0[step.member].agents.iter().enumerate().any(is_waiting);
                require!(
                    is_first
                        || !is_linear(file)
                        || self.failures.len() > 1
                        || !seen.failed.is_empty(),
                    "an earlier batch is reverted first"
                );
            }
            _ => {}
        }
        let seen = &mut self.members[step.member];
        seen.has_begun |= step.operation == Begin;
        seen.has_ended |= step.operation == End;
        if is_forward
            && matches!(
                step.operation,
                LeaveBalancer | RunHook { hook: Hook::BeforeHost, .. } | Stage
            )
        {
            seen.started.insert(step.host());
        }
        Ok(())
    }

    fn check_order_of_members(&self, member: usize, fleet: &Fleet) -> Result<(), String> {
        let earlier = self.scenario.waves.iter().take_while(|wave| !wave.contains(&member));
        for &other in earlier.flatten() {
            require!(!self.is_stopped(other), "a member starts after an earlier one has failed");
            require!(
                self.scenario.command != Command::Deploy
                    || task_is_done(&self.scenario.members[other], &fleet.0[other]),
                "a member starts before an earlier task has succeeded"
            );
            let is_live = |agent: &crate::hosts::Agent| agent.phase() == Some(Phase::Swapped);
            require!(
                self.members[other].has_ended || fleet.0[other].agents.iter().all(is_live),
                "a member starts before an earlier wave is live"
            );
        }
        Ok(())
    }

    fn check_task(&self, step: &Step, running: &[Step], fleet: &Fleet) -> Result<(), String> {
        let (file, command) = (&self.scenario.members[step.member], self.scenario.command);
        require!(file.task.is_some(), "a service is run as a task");
        require!(matches!(command, Command::Deploy | Command::Restart), "{command:?} runs a task");
        require!(
            (0..self.members.len()).all(|member| !self.is_stopped(member)),
            "a task starts after the stop"
        );
        require!(
            running.iter().all(|other| other.member != step.member),
            "a task runs on two hosts at once"
        );
        let agent = &fleet.0[step.member].agents[step.host()];
        let has_run =
            agent.task_ran == Some(file.wanted[0].0) || task_is_done(file, &fleet.0[step.member]);
        require!(command == Command::Restart || !has_run, "a deploy runs a task again");
        Ok(())
    }

    fn check_hook(
        &self,
        step: &Step,
        hook: Hook,
        index: usize,
        fleet: &Fleet,
    ) -> Result<(), String> {
        let (file, seen) = (&self.scenario.members[step.member], &self.members[step.member]);
        let (agents, host) = (&fleet.0[step.member].agents, step.host());
        let is_exec = matches!(file.strategy.steps.at(hook)[index].action, StepAction::Exec(_));
        require!(!is_exec || !step.is_rollback, "a rollback runs an `exec` step");
        require!(
            step.is_rollback || self.scenario.command != Command::Rollback,
            "a rollback's hook may fail it"
        );
        match hook {
            Hook::BeforeDeploy => {
                require!(seen.started.is_empty(), "`before_deploy` comes after a turn")
            }
            Hook::BeforeHost | Hook::AfterHost => {
                require!(
                    seen.before[host] != Some(file.wanted[host]),
                    "a host that is done gets hooks"
                );
                let is_swapped = agents[host].phase() == Some(Phase::Swapped);
                require!(
                    step.is_rollback || is_swapped == (hook == Hook::AfterHost),
                    "`{hook}` is on the wrong side of the swap"
                );
            }
            Hook::AfterDeploy => {
                let is_everywhere = agents.iter().map(|agent| agent.committed).eq(file
                    .wanted
                    .iter()
                    .copied()
                    .map(Some));
                require!(
                    is_everywhere && seen.failed.is_empty(),
                    "`after_deploy` runs though a host is not done"
                );
            }
            Hook::OnFailure => require!(
                self.is_stopped(step.member),
                "`on_failure` runs though nothing has stopped"
            ),
            Hook::BeforeBatch | Hook::AfterBatch => {
                require!(!self.is_stopped(step.member), "`{hook}` runs after the stop")
            }
        }
        Ok(())
    }

    /// Whether all steps of the hook that always run have passed, for this host or for any.
    fn has_passed(&self, member: usize, hook: Hook, host: Option<usize>) -> bool {
        let mut steps = self.scenario.members[member].strategy.steps.at(hook).iter().enumerate();
        steps.all(|(index, step)| {
            let mut passed = self.members[member].passed.iter();
            (step.needs_change && host.is_none())
                || passed
                    .any(|it| (it.0, it.1) == (hook, index) && host.is_none_or(|host| host == it.2))
        })
    }

    fn check_stage(&self, step: &Step, fleet: &Fleet) -> Result<(), String> {
        let (file, seen) = (&self.scenario.members[step.member], &self.members[step.member]);
        let (agents, host, command) =
            (&fleet.0[step.member].agents, step.host(), self.scenario.command);
        // Under a sliding window a turn may be under way, though none of its steps has been seen.
        require!(
            !self.is_stopped(step.member)
                || (!is_linear(file)
                    && (seen.started.contains(&host) || self.scenario.is_sequential)),
            "a host is staged after the stop"
        );
        require!(!seen.failed.contains(&host), "a host that has failed is staged");
        if matches!(command, Command::Deploy | Command::Hold) {
            require!(
                self.has_passed(step.member, Hook::BeforeDeploy, None),
                "a host is staged before `before_deploy` has passed"
            );
        }
        if command != Command::Hold && seen.before[host] != Some(file.wanted[host]) {
            require!(
                self.has_passed(step.member, Hook::BeforeHost, Some(host)),
                "a host is staged before `before_host` has passed"
            );
            require!(
                agents[host].is_out_of_balancer == file.strategy.balancer.probe.is_some(),
                "a host is staged in its balancer"
            );
        }
        let numbers = batch_numbers(file);
        let is_busy = |other: &usize| {
            *other != host
                && (agents[*other].phase() > Some(Phase::Prepared)
                    || agents[*other].is_out_of_balancer)
                && !seen.failed.contains(other)
        };
        let busy: Vec<_> = (0..agents.len()).filter(is_busy).collect();
        if is_linear(file) {
            require!(
                busy.iter().all(|other| numbers[*other] == numbers[host]),
                "two batches overlap"
            );
            let is_done = |other: usize| {
                agents[other].committed == Some(file.wanted[other]) || seen.failed.contains(&other)
            };
            require!(
                (0..host).all(|other| numbers[other] == numbers[host] || is_done(other)),
                "a batch starts before an earlier one is done"
            );
        } else {
            let widest = (0..agents.len())
                .map(|at| numbers.iter().filter(|number| **number == numbers[at]).count())
                .max();
            require!(Some(busy.len()) < widest, "the window is too wide");
        }
        Ok(())
    }

    fn check_swap(&self, step: &Step, fleet: &Fleet) -> Result<(), String> {
        let (file, seen) = (&self.scenario.members[step.member], &self.members[step.member]);
        require!(self.scenario.command != Command::Hold, "a hold moves traffic");
        if !is_linear(file) {
            return Ok(());
        }
        require!(!self.is_stopped(step.member), "a host swaps after the stop");
        let numbers = batch_numbers(file);
        for (other, agent) in fleet.0[step.member].agents.iter().enumerate() {
            let is_ready = agent.phase() >= Some(Phase::Staged) || seen.failed.contains(&other);
            require!(
                is_ready || numbers[other] != numbers[step.host()],
                "a host swaps before its batch has passed the gate"
            );
        }
        Ok(())
    }

    fn check_commit(&self, step: &Step, fleet: &Fleet) -> Result<(), String> {
        let (file, seen, host) =
            (&self.scenario.members[step.member], &self.members[step.member], step.host());
        require!(!seen.failed.contains(&host), "a host that has failed is committed");
        require!(
            !matches!(self.scenario.command, Command::Deploy | Command::Restart)
                || task_is_done(file, &fleet.0[step.member]),
            "a task is committed that has not succeeded"
        );
        if seen.before[host] != Some(file.wanted[host]) {
            require!(
                self.has_passed(step.member, Hook::AfterHost, Some(host)),
                "a host is committed before `after_host` has passed"
            );
            require!(
                !fleet.0[step.member].agents[host].is_out_of_balancer,
                "a host is committed outside its balancer"
            );
        }
        let is_new = seen.before[host].is_none_or(|(revision, _)| revision != file.wanted[host].0);
        require!(
            !is_new || file.policy.is_none() || seen.analyzed.contains(&host),
            "a revision is committed with no verdict"
        );
        // The commits of a batch are sent whatever becomes of each other.
        if self.failures.iter().any(|failed| matches!(failed, Operation::Commit { .. })) {
            return Ok(());
        }
        require!(
            !is_linear(file) || !self.is_stopped(step.member),
            "a host is committed after the stop"
        );
        if file.is_atomic && !file.is_accessory {
            for (other, service) in fleet.0.iter().enumerate() {
                let is_live = service
                    .agents
                    .iter()
                    .all(|agent| matches!(agent.phase(), None | Some(Phase::Swapped)));
                let has_run =
                    self.members[other].has_ended || (self.members[other].has_begun && is_live);
                require!(
                    has_run && !self.is_stopped(other),
                    "a member is committed before all are live"
                );
            }
        }
        if self.scenario.command == Command::Drain && seen.before[host] > Some(file.wanted[host]) {
            let mut hosts = fleet.0[step.member].agents.iter().zip(&file.wanted);
            require!(
                hosts.all(|(agent, wanted)| agent.committed >= Some(*wanted)),
                "a host shrinks before the others have grown"
            );
        }
        Ok(())
    }

    pub fn ended(&mut self, step: &Step, result: &StepResult, fleet: &Fleet) -> Result<(), String> {
        use Operation::*;
        let (file, agents) = (&self.scenario.members[step.member], &fleet.0[step.member].agents);
        let is_harmless = self.goes_past_failures(step.member) || step.is_rollback;
        let seen = &mut self.members[step.member];
        match (result, &step.operation) {
            (StepResult::Cancelled, _) => {}
            (StepResult::Done, RunHook { hook, index }) if !step.is_rollback => {
                seen.passed.insert((*hook, *index, step.host()));
            }
            (StepResult::Done, Shadow) => seen.shadowed.extend(&step.hosts),
            (StepResult::Done, Analyze | AnalyzeSwapped { .. }) => {
                seen.analyzed.extend(&step.hosts)
            }
            (StepResult::Done, _) => {}
            (_, operation) => {
                seen.is_out_of_control |= agents.iter().any(|agent| !agent.is_connected)
                    || matches!(operation, Commit { .. } | StopNew | Abort | Delete);
                if !matches!(operation, Finish | StopNew | Dismiss) {
                    self.failures.push(operation.clone());
                }
                let is_in_turn = agents[step.host()].attempt.is_some();
                match (result, operation) {
                    _ if is_harmless => {}
                    (StepResult::HostsFailed(hosts), _) => seen.failed.extend(hosts),
                    (
                        _,
                        Finish
                        | StopNew
                        | Dismiss
                        | Abort
                        | RunHook { hook: Hook::AfterDeploy, .. },
                    ) => {}
                    (_, RunUndos(Scope::Deploy)) => {}
                    (_, RunUndos(Scope::Host(host)))
                        if !is_in_turn || seen.failed.contains(host) => {}
                    (_, RunUndos(Scope::Host(_))) => {
                        seen.failed.insert(step.host());
                    }
                    (
                        _,
                        RunHook { hook: Hook::BeforeHost | Hook::AfterHost, .. } | LeaveBalancer,
                    )
                    | (
                        _,
                        RunTask | StopOld | Stage | Swap | Confirm | Commit { .. } | CheckHealth,
                    ) => {
                        seen.failed.insert(step.host());
                    }
                    _ => seen.is_doomed = true,
                }
            }
        }
        let revisions: BTreeSet<_> = agents.iter().filter_map(|agent| agent.running()).collect();
        let was_whole = seen.before.iter().all(|release| *release == seen.before[0]);
        require!(
            !file.recreates || !was_whole || seen.is_out_of_control || revisions.len() <= 1,
            "two revisions run at once"
        );
        Ok(())
    }

    /// What the command says must be true, and it must leave nothing open.
    pub fn finished(&self, rollout: &Rollout, fleet: &Fleet) -> Result<(), String> {
        let has_group_stopped = (0..self.members.len()).any(|member| self.is_stopped(member));
        for (member, service) in fleet.0.iter().enumerate() {
            let (file, seen, state) =
                (&self.scenario.members[member], &self.members[member], rollout.member(member));
            require!(seen.has_begun == seen.has_ended, "a member never ends");
            require!(service.undos.is_empty(), "an undo never runs");
            let is_hold = self.scenario.command == Command::Hold;
            let is_as_before = |host: usize| service.agents[host].committed == seen.before[host];
            let is_done = |host: usize| {
                let agent = &service.agents[host];
                (if is_hold { agent.held } else { agent.committed }) == Some(file.wanted[host])
            };
            for (host, agent) in service.agents.iter().enumerate() {
                let outcome = state.outcome(host);
                let is_true = match outcome {
                    Outcome::Unknown => continue,
                    Outcome::Changed | Outcome::RollbackFailed => {
                        is_done(host) && !is_as_before(host)
                    }
                    Outcome::Unchanged => is_done(host) && is_as_before(host),
                    _ => is_as_before(host),
                };
                require!(is_true, "host {host} is said to be {outcome:?}: {agent:?}");
                require!(
                    agent.phase() <= Some(Phase::Prepared),
                    "host {host} is left in the middle of a change"
                );
            }
            let hosts = || 0..service.agents.len();
            let (all_done, none_changed) = (hosts().all(is_done), hosts().all(is_as_before));
            let outcome = rollout.member_outcomes()[member];
            match outcome {
                MemberOutcome::Applied => require!(all_done, "a member is said to be applied"),
                MemberOutcome::Skipped | MemberOutcome::RolledBack => {
                    require!(none_changed, "a member is said to be {outcome:?}")
                }
                MemberOutcome::Failed => require!(
                    !self.failures.is_empty() || !seen.failed.is_empty(),
                    "a member is said to have failed"
                ),
            }
            if matches!(outcome, MemberOutcome::Applied | MemberOutcome::Failed)
                && rollout.culprit().is_none_or(|culprit| culprit == member)
            {
                let conclusion = state.conclusion();
                let is_true = match &conclusion {
                    Conclusion::Succeeded => all_done && seen.failed.is_empty() && !seen.is_doomed,
                    Conclusion::Failed => none_changed,
                    Conclusion::LateFailure | Conclusion::Down(_) => all_done,
                    Conclusion::Mixed { live, .. } => live.iter().copied().all(is_done),
                    Conclusion::Unknown(_) => !self.failures.is_empty(),
                };
                require!(is_true, "member {member} is said to be {conclusion:?}");
            }
            // With one failure before the last commits, and so none on the way back, all is as it was.
            let is_clean = matches!(self.failures[..], [ref failed] if !matches!(failed, Operation::Commit { .. }));
            let may_stay = file.is_accessory
                || (self.is_stopped(member)
                    && file.strategy.batching.on_failure == OnFailure::Stop
                    && !file.is_atomic);
            let is_back =
                hosts().all(|host| is_as_before(host) || !service.agents[host].is_connected);
            require!(
                !has_group_stopped || !is_clean || may_stay || is_back,
                "member {member} does not go back"
            );
        }
        let has_failures =
            !self.failures.is_empty() || self.members.iter().any(|seen| !seen.failed.is_empty());
        let is_success =
            rollout.member_outcomes().iter().all(|outcome| *outcome == MemberOutcome::Applied);
        require!(
            is_success != has_failures,
            "the command's success is {is_success}, after {:?}",
            self.failures
        );
        Ok(())
    }
}

/// After a rerun all hosts have the change, and the hooks that were owed for it have run.
pub fn job_is_done(scenario: &Scenario, fleet: &Fleet) -> Result<(), String> {
    for (file, service) in scenario.members.iter().zip(&fleet.0) {
        for (agent, wanted) in service.agents.iter().zip(&file.wanted) {
            let has = if scenario.command == Command::Hold { agent.held } else { agent.committed };
            require!(has == Some(*wanted), "the rerun leaves {agent:?}");
        }
        let has_changed = !file.before.iter().copied().eq(file.wanted.iter().copied().map(Some));
        if has_changed && matches!(scenario.command, Command::Deploy | Command::Promote) {
            let owed = file.strategy.steps.at(Hook::AfterDeploy).len();
            require!(
                service.passed_after_deploy.len() == owed,
                "an `after_deploy` step is never run"
            );
        }
    }
    Ok(())
}
