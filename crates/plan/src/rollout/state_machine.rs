//! The state machine that executors drive: it orders a group's members, and emits their steps.

use std::collections::BTreeMap;

use super::change::{Command, ServiceChange};
use super::outcome::MemberOutcome;
use super::phases::{Phase, Phases, Task};
use super::state::{Lifecycle, ServiceState};
use super::step::{Operation, Step, StepResult};
use super::task::{Context, Progress};

#[derive(Debug, Clone)]
pub struct Rollout {
    /// The work that is left.
    tasks: Task,
    group: GroupState,
}

#[derive(Debug, Clone)]
struct GroupState {
    members: Vec<ServiceState>,
    /// The members in the order in which they start.
    order: Vec<usize>,
    /// The first member whose failure makes the others go back.
    culprit: Option<usize>,
    /// The members are being committed or taken back, so no failure changes which.
    is_resolving: bool,
    next_id: u64,
    /// Whether each step passed, until the tasks have moved past it.
    results: BTreeMap<u64, bool>,
}

impl Rollout {
    pub fn of_service(change: ServiceChange) -> Self {
        Self::of_group(vec![change], &[vec![0]])
    }

    /// Each wave lists members that may go side by side. A member that is in none is left alone.
    pub fn of_group(changes: Vec<ServiceChange>, waves: &[Vec<usize>]) -> Self {
        // Those that commit as they go come one by one, after the atomic members of their wave.
        let mut stages = Vec::new();
        for wave in waves {
            let (atomic, batched): (Vec<_>, Vec<_>) =
                wave.iter().copied().partition(|member| changes[*member].is_atomic);
            stages.push(atomic);
            stages.extend(batched.into_iter().map(|member| vec![member]));
        }
        stages.retain(|stage| !stage.is_empty());
        let order = stages.concat();
        let each = |members: &[usize], phase: Phase| -> Vec<Task> {
            members.iter().map(|member| Task::Phase((*member, phase.clone()))).collect()
        };
        // A member that went live last and alone has only just been seen to be well.
        let mut unconfirmed = order.clone();
        unconfirmed.retain(|&member| {
            changes[member].waits_for_group() && stages.last() != Some(&vec![member])
        });
        let drains = order.iter().find(|member| changes[**member].command == Command::Drain);

        let mut tasks = each(&order, Phase::Preflight);
        tasks.extend(stages.iter().map(|stage| Task::parallel(each(stage, Phase::Start))));
        tasks.push(Task::parallel(each(&unconfirmed, Phase::Confirm)));
        tasks.extend(drains.map(|member| Task::Phase((*member, Phase::DrainHost))));

        let members = changes.into_iter().enumerate();
        let mut group = GroupState {
            members: members.map(|(member, change)| ServiceState::new(member, change)).collect(),
            order,
            culprit: None,
            is_resolving: false,
            next_id: 0,
            results: BTreeMap::new(),
        };
        group.spread_failure();
        Self { tasks: Task::sequence(tasks), group }
    }

    /// A step that may start now. None means that a running step must be reported first, or, if none
    /// runs, that the rollout is over. An executor may run the steps one by one, or all that it can get.
    pub fn next_step(&mut self) -> Option<Step> {
        let notice = self.group.members.iter_mut().find_map(|member| member.notices.pop_front());
        if let Some(notice) = notice {
            return self.group.start(&notice);
        }
        match self.tasks.advance(&mut self.group) {
            Progress::Emitted(step) => Some(step),
            Progress::Ended { .. } if !self.group.is_resolving => {
                self.tasks = self.group.resolve();
                self.next_step()
            }
            Progress::Ended { .. } | Progress::Waiting => None,
        }
    }

    /// Each step must be reported once.
    pub fn report(&mut self, step: &Step, result: StepResult) {
        let group = &mut self.group;
        group.members[step.member].on_result(step, &result);
        let is_notice = matches!(step.operation, Operation::Announce(_));
        group.results.insert(step.id, is_notice || result == StepResult::Done);
        group.spread_failure();
    }

    /// Whether a running step has become pointless, so that the executor should stop waiting for it.
    pub fn is_cancelled(&self, step: &Step) -> bool {
        self.group.members[step.member].is_cancelled(step)
    }

    /// Drives the rollout to its end, one step at a time.
    pub async fn run<F: Future<Output = StepResult>>(
        &mut self,
        mut execute: impl FnMut(Step) -> F,
    ) {
        while let Some(step) = self.next_step() {
            let result = execute(step.clone()).await;
            self.report(&step, result);
        }
    }

    /// The steps of a run in which nothing fails. Those of one round start at the same time.
    pub fn dry_run(mut self) -> Vec<Vec<Step>> {
        let mut rounds = Vec::new();
        loop {
            let round: Vec<_> = std::iter::from_fn(|| self.next_step()).collect();
            if round.is_empty() {
                return rounds;
            }
            for step in &round {
                self.report(step, StepResult::Done);
            }
            rounds.push(round);
        }
    }

    pub fn member(&self, member: usize) -> &ServiceState {
        &self.group.members[member]
    }

    /// The member whose failure made the group go back, if one did.
    pub fn culprit(&self) -> Option<usize> {
        self.group.culprit
    }

    pub fn member_outcomes(&self) -> Vec<MemberOutcome> {
        self.group.members.iter().map(ServiceState::member_outcome).collect()
    }
}

impl GroupState {
    /// A member's failure stops those that are live but not committed.
    fn spread_failure(&mut self) {
        if self.is_resolving || self.culprit.is_some() {
            return;
        }
        self.culprit =
            self.order.iter().copied().find(|member| self.members[*member].fails_group());
        if self.culprit.is_none() {
            return;
        }
        for member in &mut self.members {
            let is_waiting =
                member.lifecycle == Lifecycle::Running && member.change.waits_for_group();
            if is_waiting && !member.is_stopped {
                (member.is_stopped, member.lifecycle) = (true, Lifecycle::Withdrawn);
            }
        }
    }

    /// Commits all members at once, or takes them back one by one, the last first.
    fn resolve(&mut self) -> Task {
        self.is_resolving = true;
        let tasks = self.order.iter().map(|member| Task::Phase((*member, Phase::Resolve)));
        if self.culprit.is_some() { Task::sequence(tasks.rev()) } else { Task::parallel(tasks) }
    }
}

impl Context<(usize, Phase)> for GroupState {
    fn expand(&mut self, (member, phase): &(usize, Phase)) -> Task {
        let has_group_failed = self.culprit.is_some();
        Phases { state: &mut self.members[*member], has_group_failed }.expand(phase)
    }

    fn start(&mut self, step: &Step) -> Option<Step> {
        let member = &mut self.members[step.member];
        if member.is_cancelled(step) {
            return None;
        }
        member.on_start(step);
        self.next_id += 1;
        Some(Step { id: self.next_id, ..step.clone() })
    }

    fn take_result(&mut self, id: u64) -> Option<bool> {
        self.results.remove(&id)
    }
}
