//! Pauses an accessory to archive or restore its volumes, and finishes a restore afterwards.

use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::{ExecRequest, ProgressSink, VolumeWork};
use tokio::task::JoinHandle;

use super::mounts::Mounts;
use crate::rollout::progress::showing_checks;
use crate::rollout::wait::halted;
use crate::service::Service;
use crate::state::{ServiceState, Suspend};
use crate::telemetry::events::EventKind;

/// Deleting the old data of a restore may take a while.
const FINISH_TIMEOUT: Duration = Duration::from_secs(1800);
const RETRY: Duration = Duration::from_secs(30);

/// Fails while the volumes may hold a restore that is not finished.
pub fn check_restored(state: &ServiceState) -> Result<(), Failure> {
    if !state.record.is_restoring {
        return Ok(());
    }
    let unfinished =
        || Failure::new(Code::BackupFailed, "a restore of the volumes is being finished");
    let failure = state.suspension.restore_failure().cloned().unwrap_or_else(unfinished);
    Err(failure.or_hint("the agent keeps trying; try again later"))
}

async fn restored(service: &Service) -> Result<(), Failure> {
    let is_over = |state: &ServiceState| {
        !state.record.is_restoring || state.suspension.restore_failure().is_some()
    };
    service.wait_until(FINISH_TIMEOUT, is_over).await;
    check_restored(&service.state())
}

pub async fn pause(service: &Service, report: ProgressSink<'_>) -> Result<(), Failure> {
    restored(service).await?;
    service.state().deployed()?;
    service.update(|state| state.suspension.set(Suspend::Paused, true));
    halted(service, report).await
}

/// The request that packs or unpacks the volumes of a paused accessory.
pub async fn volume_request(
    service: &Arc<Service>,
    mounts: &Mounts,
    work: VolumeWork,
) -> Result<ExecRequest, Failure> {
    let launch = || {
        let state = service.state();
        if !state.suspension.has(Suspend::Paused) || !state.replicas.are_all_down() {
            let message = "the volumes of a running accessory are never copied";
            return Err(Failure::new(Code::Internal, message));
        }
        Ok(Box::new(state.deployed()?.first_launch(&service.name)))
    };
    if let VolumeWork::Pack = work {
        // An archive of what has taken the data's place would pass for a backup.
        mounts.check_data(&*launch()?).await?;
    } else {
        let transaction = service.transaction().await;
        launch()?;
        transaction.write(|record| record.is_restoring = true).await?;
    }
    Ok(ExecRequest::Volumes(launch()?, work))
}

pub async fn resume(service: &Service, report: ProgressSink<'_>) -> Result<(), Failure> {
    service.update(|state| state.suspension.set(Suspend::Paused, false));
    restored(service).await?;
    let Some(goal) = service.state().current_goal().filter(|goal| !goal.is_stopped) else {
        return Ok(());
    };
    let limit = goal.start_timeout + Duration::from_secs(10);
    let serves = service.wait_until(limit, |state| state.replicas.serving_count() > 0);
    if !showing_checks(service, report, serves).await {
        let message = format!("{} was started again, but is not ready", service.name);
        return Err(Failure::new(Code::GateFailed, message)
            .hint("`cutover logs` and `cutover status` say why"));
    }
    report(Progress::GatePassed { targets: 1 });
    Ok(())
}

/// Finishes or discards a restore once its pause is over. The accessory stays stopped until then,
/// also after a power cut, because the mark is in the record.
#[derive(Default)]
pub struct RestoreFinisher(Option<JoinHandle<()>>);

impl RestoreFinisher {
    pub fn start_if_due(&mut self, service: &Arc<Service>, state: &ServiceState) {
        let is_due = state.record.is_restoring
            && !state.suspension.has(Suspend::Paused)
            && state.replicas.are_all_down();
        if !is_due || self.0.as_ref().is_some_and(|task| !task.is_finished()) {
            return;
        }
        let service = service.clone();
        self.0 = Some(tokio::spawn(async move {
            let failure = finish_restore(&service).await.err();
            let message =
                failure.as_ref().map_or("the volumes are whole", |failure| &failure.message);
            service.events.note(EventKind::Restore, None, message);
            service.update(|state| state.suspension.set_restore_failure(failure.clone()));
            if failure.is_some() {
                tokio::time::sleep(RETRY).await;
                service.update(|_| ());
            }
        }));
    }
}

async fn finish_restore(service: &Arc<Service>) -> Result<(), Failure> {
    service.deps.upgrade.closed().await;
    let launch = Box::new(service.state().deployed()?.first_launch(&service.name));
    let request = ExecRequest::Volumes(launch, VolumeWork::Settle);
    match service.deps.runtime.open(request, None).await?.finish().await? {
        (0, _) => service.transaction().await.write(|record| record.is_restoring = false).await,
        (_, output) => Err(Failure::reported(
            Code::BackupFailed,
            format!("a restore cannot be finished: {}", output.trim()),
        )),
    }
}
