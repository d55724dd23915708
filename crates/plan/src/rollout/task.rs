//! The work that is left of a rollout, as a tree of sequences and parallel branches.

use std::collections::VecDeque;

use super::step::Step;

/// `P` is a phase: work that is turned into tasks only when it is reached, from the state at that time.
#[derive(Debug, Clone)]
pub(super) enum Task<P> {
    Phase(P),
    Step(Step),
    Running(u64),
    Sequence { tasks: VecDeque<Self>, ends_on_failure: bool },
    Parallel { tasks: Vec<Self>, width: usize },
}

pub(super) enum Progress {
    Emitted(Step),
    /// Nothing can start before a running step has ended.
    Waiting,
    Ended {
        has_passed: bool,
    },
}

/// What a tree of tasks needs of the rollout's state.
pub(super) trait Context<P> {
    fn expand(&mut self, phase: &P) -> Task<P>;
    /// Numbers the step, or gives None if it is no longer wanted.
    fn start(&mut self, step: &Step) -> Option<Step>;
    /// Whether the step passed, or None while it runs.
    fn take_result(&mut self, id: u64) -> Option<bool>;
}

impl<P> Task<P> {
    pub fn nothing() -> Self {
        Self::sequence([])
    }

    /// Each task runs, whatever became of the one before.
    pub fn sequence(tasks: impl IntoIterator<Item = Self>) -> Self {
        Self::Sequence { tasks: tasks.into_iter().collect(), ends_on_failure: false }
    }

    /// A sequence that fails with its first step that fails.
    pub fn until_failure(tasks: impl IntoIterator<Item = Self>) -> Self {
        Self::Sequence { tasks: tasks.into_iter().collect(), ends_on_failure: true }
    }

    pub fn parallel(tasks: impl IntoIterator<Item = Self>) -> Self {
        Self::window(usize::MAX, tasks)
    }

    /// At most `width` tasks run at once.
    pub fn window(width: usize, tasks: impl IntoIterator<Item = Self>) -> Self {
        Self::Parallel { tasks: tasks.into_iter().collect(), width: width.max(1) }
    }

    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::nothing() }
    }

    /// Starts the first step that can start.
    pub fn advance(&mut self, context: &mut impl Context<P>) -> Progress {
        match self {
            Self::Phase(phase) => {
                *self = context.expand(phase);
                self.advance(context)
            }
            Self::Step(step) => match context.start(step) {
                Some(step) => {
                    *self = Self::Running(step.id);
                    Progress::Emitted(step)
                }
                None => Progress::Ended { has_passed: false },
            },
            Self::Running(id) => match context.take_result(*id) {
                Some(has_passed) => Progress::Ended { has_passed },
                None => Progress::Waiting,
            },
            Self::Sequence { tasks, ends_on_failure } => {
                while let Some(task) = tasks.front_mut() {
                    match task.advance(context) {
                        Progress::Ended { has_passed } if has_passed || !*ends_on_failure => {
                            tasks.pop_front();
                        }
                        progress => return progress,
                    }
                }
                Progress::Ended { has_passed: true }
            }
            Self::Parallel { tasks, width } => {
                let mut index = 0;
                while index < tasks.len().min(*width) {
                    match tasks[index].advance(context) {
                        Progress::Ended { .. } => drop(tasks.remove(index)),
                        Progress::Waiting => index += 1,
                        emitted => return emitted,
                    }
                }
                if tasks.is_empty() {
                    Progress::Ended { has_passed: true }
                } else {
                    Progress::Waiting
                }
            }
        }
    }
}
