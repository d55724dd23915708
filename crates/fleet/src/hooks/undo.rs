//! Handing undos to the hosts that are to run them, and having them run.

use std::time::Duration;

use cutover_protocol::runner::{RegisterUndo, RunUndo, Task, Undo};
use cutover_protocol::{Code, Failure};

use super::Crossing;
use super::scope::{Errand, Scope, UndoState};
use super::steps::Halt;
use crate::HookEvent;

impl Crossing<'_> {
    /// Hands an undo to the host that is to run it.
    pub(super) async fn owe(
        &self,
        errand: &Errand<'_>,
        number: u64,
        task: Task,
        (retries, delay): (u32, Duration),
    ) -> Result<(), Halt> {
        let Errand { scope, name, executor } = errand;
        let runner = self.crew.runner(executor).map_err(|it| self.blame(errand, it))?;
        let host = scope.is_per_host.then(|| self.host(scope.seat).clone());
        let debt = Undo {
            service: self.file.name.clone(),
            host,
            step: name.to_string(),
            task,
            retries,
            delay,
        };
        runner
            .ask(RegisterUndo { number, debt })
            .await
            .map_err(|it| self.blame(errand, *it.failure))?;
        let mut undos = scope.undos.borrow_mut();
        if !undos
            .iter()
            .any(|undo| matches!(undo, UndoState::Debt { number: known, .. } if *known == number))
        {
            undos.push(UndoState::Debt {
                executor: (*executor).clone(),
                number,
                step: name.to_string(),
            });
        }
        Ok(())
    }

    /// Runs all of a scope's undos, the last first. It gives the first failure, and reports the rest.
    pub(super) async fn settle(&self, scope: &Scope) -> Result<(), Halt> {
        let mut outcome = Ok(());
        for undo in scope.undos.take().into_iter().rev() {
            let undone = match undo {
                UndoState::Readmit { wait } => self.readmit(scope, wait).await,
                UndoState::Debt { executor, number, step } => {
                    self.pay(&Errand { scope, name: &step, executor: &executor }, number).await
                }
            };
            if outcome.is_ok() { outcome = undone } else { self.or_note(undone) }
        }
        outcome
    }

    async fn pay(&self, errand: &Errand<'_>, number: u64) -> Result<(), Halt> {
        let runner = self.crew.runner(errand.executor).map_err(|it| self.blame(errand, it))?;
        let Err(failed) =
            runner.stream(RunUndo { number }, |line| self.relay(errand, line, false)).await
        else {
            self.tell_errand(errand, HookEvent::Undone);
            return Ok(());
        };
        let hint = match runner.is_lost() {
            true => "it runs there by itself; `cutover status` shows a host that is still out",
            false => "`cutover status` shows it until it has run; the next deploy tries it again",
        };
        let mut failure =
            self.blame(errand, Failure { code: Code::UndoFailed, ..*failed.failure }.hint(hint));
        failure.failure.message.insert_str(0, "the undo of ");
        Err(failure.into())
    }
}
