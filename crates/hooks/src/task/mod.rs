//! One try of a task.

mod awaiting;
mod http;
mod request;
mod shell;
mod transcript;
mod variables;

use std::path::PathBuf;

use cutover_protocol::runner::{Output, Task, Work};
use cutover_protocol::{Code, Failure};
use jiff::SignedDuration;
use tokio_util::sync::CancellationToken;

use crate::haproxy;
use crate::outbox::Audience;

/// What every kind of work needs.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub task: &'a Task,
    pub audience: Audience<'a>,
    cancel: &'a CancellationToken,
}

/// Why work was cut short.
#[derive(PartialEq)]
pub enum Interruption {
    TimedOut,
    Cancelled,
}

impl Context<'_> {
    /// Drops the work when the task's time is up, or it is cancelled.
    pub async fn limit<T>(self, work: impl Future<Output = T>) -> Result<T, Interruption> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Interruption::Cancelled),
            result = tokio::time::timeout(self.task.timeout, work) => {
                result.map_err(|_| Interruption::TimedOut)
            }
        }
    }

    pub fn timeout(self) -> String {
        format!("{:#}", SignedDuration::try_from(self.task.timeout).unwrap_or(SignedDuration::MAX))
    }

    /// `unmet` is what did not happen in time, as in `did not end`.
    pub fn failure(self, interruption: Interruption, unmet: &str) -> Failure {
        match interruption {
            Interruption::TimedOut => failed(format!("{unmet} within {}", self.timeout())),
            Interruption::Cancelled => failed("was cancelled"),
        }
    }

    fn workdir(self) -> PathBuf {
        let home = || std::env::home_dir().filter(|home| home.is_dir());
        self.task.workdir.clone().or_else(home).unwrap_or_else(|| "/".into())
    }
}

fn failed(message: impl Into<String>) -> Failure {
    Failure::new(Code::StepFailed, message)
}

pub async fn perform(
    task: &Task,
    audience: Audience<'_>,
    cancel: &CancellationToken,
) -> Result<Output, Failure> {
    let context = Context { task, audience, cancel };
    if cancel.is_cancelled() {
        return Err(context.failure(Interruption::Cancelled, ""));
    }
    match &task.work {
        Work::Run(script) => return shell::run(script, context).await,
        Work::Http(call) => return http::call(call, context).await,
        Work::WaitFor(awaited) => awaiting::wait_for(awaited, context).await?,
        Work::TakeOut(server) => haproxy::take_out(server, context).await?,
        Work::PutBack { server, was_up } => haproxy::put_back(server, *was_up, context).await?,
    }
    Ok(Output(Some(String::new())))
}
