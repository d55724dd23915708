//! Runs a task on one host with its retries, and shows what it prints.

use cutover_protocol::agent::Exec;
use cutover_protocol::hooks::Line;
use cutover_protocol::{Code, Failure};
use cutover_spec::TaskSpec;

use super::leased_service::PreparedRevision;
use crate::hooks::Masks;
use crate::lease::Lease;
use crate::{HookEvent, HostFailure, ProgressEvent};

pub fn emit(lease: &Lease, news: HookEvent) {
    let (place, step) = (lease.place(), TaskSpec::STEP.to_owned());
    (lease.client.sink)(ProgressEvent::Step { place, delegate: None, step, news });
}

/// The agent masks the task's own secrets, and `masks` those of its group, where a file names that.
/// A run that `is_once` is not repeated if an interrupted command's has succeeded meanwhile.
pub async fn run(
    lease: &Lease<'_>,
    wanted: &PreparedRevision,
    masks: Option<&Masks>,
    is_once: bool,
) -> Result<(), HostFailure> {
    let Some(task) = wanted.prepared.task else { return Ok(()) };
    let show = |Line { text, .. }| {
        let shown = match masks {
            Some(masks) => masks.output(text),
            None => Some(text),
        };
        if let Some(text) = shown {
            emit(lease, HookEvent::Said(text));
        }
    };
    let mut retries = 0..task.spec.retries;
    emit(lease, HookEvent::Began);
    loop {
        let exec = Exec {
            generation: lease.generation(),
            revision: wanted.revision.clone(),
            step: TaskSpec::STEP.to_owned(),
            command: Vec::new(),
            env: Default::default(),
            timeout: task.spec.timeout,
            is_once,
            is_logged: None,
        };
        let failure = match (lease.client.stream(exec, show).await, masks) {
            (Ok(executed), _) => {
                emit(lease, executed.earlier.map_or(HookEvent::Done, HookEvent::DoneEarlier));
                return Ok(());
            }
            (Err(failed), Some(masks)) => masks.failure(*failed.failure),
            (Err(failed), None) => *failed.failure,
        };
        if failure.code != Code::StepFailed {
            return Err(lease.client.blame(failure));
        }
        if retries.next().is_none() {
            let message = format!("the task {} failed: {failure}", lease.generation().service);
            return Err(lease.client.blame(Failure { message, ..failure }));
        }
        emit(lease, HookEvent::Retrying { why: failure.message });
        tokio::time::sleep(TaskSpec::RETRY_DELAY).await;
    }
}
