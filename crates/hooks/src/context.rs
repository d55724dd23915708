//! Holds what every kind of step needs: its task, its listener, its timeout and its cancellation.

use std::path::PathBuf;

use cutover_protocol::hooks::Task;
use cutover_protocol::{Code, Failure};
use jiff::SignedDuration;
use tokio_util::sync::CancellationToken;

use crate::outbox::Listener;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub task: &'a Task,
    pub listener: Listener<'a>,
    pub cancel: &'a CancellationToken,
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

    pub fn workdir(self) -> PathBuf {
        let home = || std::env::home_dir().filter(|home| home.is_dir());
        self.task.workdir.clone().or_else(home).unwrap_or_else(|| "/".into())
    }
}

pub fn failed(message: impl Into<String>) -> Failure {
    Failure::new(Code::StepFailed, message)
}
