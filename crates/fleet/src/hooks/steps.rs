//! Running the steps of one hook.

use std::time::Duration;

use cutover_protocol::agent::Exec;
use cutover_protocol::runner::{Cancel, Line, Output, RunTask, Task, Work};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Hook, Host, Step, StepAction};

use super::crew::resolve;
use super::migration::is_migration;
use super::scope::{Errand, Scope};
use super::{Crossing, Seat};
use crate::HookEvent;
use crate::{HostFailure, ProgressEvent};

/// Why a host goes no further.
pub enum Halt {
    Failed(HostFailure),
    /// Because of another host.
    Cancelled,
}

impl Halt {
    pub fn failure(self) -> Option<HostFailure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }
}

impl From<HostFailure> for Halt {
    fn from(failure: HostFailure) -> Self {
        Self::Failed(failure)
    }
}

impl Crossing<'_> {
    pub(super) fn or_halt(&self, outcome: Result<(), Halt>) {
        outcome.err().and_then(Halt::failure).into_iter().for_each(|it| self.board.halt(it.into()));
    }

    pub(super) fn or_note(&self, outcome: Result<(), Halt>) {
        outcome.err().and_then(Halt::failure).into_iter().for_each(|it| self.board.note(it));
    }

    /// The first failure ends the list, except on the way back.
    pub(super) async fn perform(&self, hook: Hook, scope: &Scope) -> Result<(), Halt> {
        for (place, step) in self.file.strategy.steps.at(hook).iter().enumerate() {
            let is_exec = matches!(step.action, StepAction::Exec(_));
            if (step.needs_change && !scope.has_change) || (is_exec && scope.is_return) {
                self.tell_step(scope.seat, None, &step.name, HookEvent::Skipped);
                continue;
            }
            let throttle = step.throttle.map(|width| self.crew.throttle(hook, place, width));
            let _turn = match &throttle {
                Some(throttle) => self.unless_fatal(scope, throttle.acquire()).await?.ok(),
                None => None,
            };
            let recorded = self.migrated_at().filter(|_| is_migration(hook, step));
            let own = [self.host(recorded.unwrap_or(scope.seat)).clone()];
            for executor in if step.delegates.is_empty() { &own[..] } else { &step.delegates } {
                let errand =
                    Errand { scope, name: &step.name, executor: resolve(self.file, executor) };
                match self.step(hook, step, &errand).await {
                    failed @ Err(_) if scope.is_return => self.or_note(failed),
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    async fn step(&self, hook: Hook, step: &Step, errand: &Errand<'_>) -> Result<(), Halt> {
        let number = self.crew.next_number();
        let owe = async || match &step.undo {
            Some(undo) => {
                let task = self.task(errand, Work::Run(undo.clone()), step.timeout);
                self.owe(errand, number, task, (step.retries, step.delay)).await
            }
            None => Ok(()),
        };
        self.unless_fatal(errand.scope, async {}).await?;
        owe().await?;
        self.tell_errand(errand, HookEvent::Began);
        let mut retries = step.retries;
        let output = loop {
            match self.try_once(hook, step, errand).await {
                Err(Halt::Failed(it)) if retries > 0 && it.failure.code == Code::StepFailed => {
                    retries -= 1;
                    self.tell_errand(errand, HookEvent::Retrying { why: it.failure.message });
                    self.unless_fatal(errand.scope, tokio::time::sleep(step.delay)).await?;
                }
                outcome => break outcome?,
            }
        };
        if let Some(variable) = &step.register {
            self.register(errand, variable, step.shares_output, output)?;
            // The undo may need what the step found.
            owe().await?;
        }
        Ok(())
    }

    async fn try_once(&self, hook: Hook, step: &Step, errand: &Errand<'_>) -> Result<Output, Halt> {
        let work = match &step.action {
            StepAction::Run(command) => Work::Run(command.clone()),
            StepAction::Http(call) => Work::Http(call.clone()),
            StepAction::WaitFor(awaited) => Work::WaitFor(awaited.clone()),
            StepAction::Exec(command) => return self.exec(hook, step, command, errand).await,
        };
        self.carry_out(errand, self.task(errand, work, step.timeout), step.register.is_some()).await
    }

    /// Output that is registered may be a token, so it is not shown.
    pub(super) async fn carry_out(
        &self,
        errand: &Errand<'_>,
        task: Task,
        is_registered: bool,
    ) -> Result<Output, Halt> {
        let runner = self.crew.runner(errand.executor).map_err(|it| self.blame(errand, it))?;
        let ticket = self.crew.next_number();
        let is_quiet = is_registered || matches!(task.work, Work::Http(_));
        let call =
            runner.stream(RunTask { ticket, task }, |line| self.relay(errand, line, is_quiet));
        let Ok(outcome) = self.unless_fatal(errand.scope, call).await else {
            runner.ask(Cancel { ticket }).await.ok();
            return Err(Halt::Cancelled);
        };
        let output = outcome.map_err(|mut failed| {
            failed.failure.details.retain(|_| !is_registered);
            self.blame(errand, *failed.failure)
        })?;
        self.tell_errand(errand, HookEvent::Done);
        Ok(output)
    }

    async fn exec(
        &self,
        hook: Hook,
        step: &Step,
        command: &[String],
        errand: &Errand<'_>,
    ) -> Result<Output, Halt> {
        let leases = || self.rollout.leases.iter();
        let by_name = || leases().find(|it| it.client.host().name() == errand.executor.name());
        let lease = leases().find(|it| it.client.host() == errand.executor).or_else(by_name);
        let lease = lease.ok_or_else(|| {
            self.blame(
                errand,
                Failure::new(Code::StepFailed, "its host is not part of this command"),
            )
        })?;
        let is_once = is_migration(hook, step);
        self.has_migrated.set(self.has_migrated.get() || is_once);
        let exec = Exec {
            turn: lease.generation(),
            revision: self.revision.clone(),
            step: step.name.clone(),
            command: command.to_vec(),
            env: self.variables(errand),
            timeout: step.timeout,
            is_once,
        };
        let call =
            lease.client.stream(exec, |line| self.relay(errand, line, step.register.is_some()));
        let executed = self.unless_fatal(errand.scope, call).await?;
        let executed = executed.map_err(|failed| self.blame(errand, *failed.failure))?;
        self.tell_errand(errand, executed.earlier.map_or(HookEvent::Done, HookEvent::DoneEarlier));
        Ok(executed.output)
    }

    /// With `any_errors_fatal`, another host's failure ends the wait.
    pub(super) async fn unless_fatal<T>(
        &self,
        scope: &Scope,
        work: impl Future<Output = T>,
    ) -> Result<T, Halt> {
        let is_fatal = self.batching.tolerance.is_fatal && !scope.is_return;
        tokio::select! {
            biased;
            () = self.board.stopped(), if is_fatal => Err(Halt::Cancelled),
            done = work => Ok(done),
        }
    }

    pub(super) fn task(&self, errand: &Errand, work: Work, timeout: Duration) -> Task {
        let workdir = (*errand.executor == Host::Local).then(|| self.file.folder.clone());
        Task { work, env: self.variables(errand), workdir, timeout }
    }

    pub(super) fn relay(&self, errand: &Errand, line: Line, is_quiet: bool) {
        if (line.is_aside || !is_quiet)
            && let Some(text) = self.masks.output(line.text)
        {
            self.tell_errand(errand, HookEvent::Said(text));
        }
    }

    pub(super) fn tell_errand(&self, errand: &Errand, news: HookEvent) {
        self.tell_step(errand.scope.seat, Some(errand.executor), errand.name, news);
    }

    pub(super) fn tell_step(
        &self,
        seat: Seat,
        executor: Option<&Host>,
        step: &str,
        news: HookEvent,
    ) {
        let delegate = executor.filter(|executor| *executor != self.host(seat)).cloned();
        self.tell(ProgressEvent::Step {
            place: self.lease(seat).place(),
            delegate,
            step: step.to_owned(),
            news,
        });
    }

    pub(super) fn blame(&self, errand: &Errand, failure: Failure) -> HostFailure {
        self.blame_step(errand.scope.seat, Some(errand.executor), errand.name, failure)
    }

    /// A delegate's failure is that of the host being deployed.
    pub(super) fn blame_step(
        &self,
        seat: Seat,
        executor: Option<&Host>,
        step: &str,
        failure: Failure,
    ) -> HostFailure {
        let delegate = executor.filter(|executor| *executor != self.host(seat));
        let place = delegate.map(|delegate| format!(" on {delegate}")).unwrap_or_default();
        let message = format!("step `{step}`{place} failed: {}", failure.message);
        HostFailure::new(self.host(seat), self.masks.failure(Failure { message, ..failure }))
    }
}
