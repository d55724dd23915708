//! Stopping an accessory for the length of a lease, to archive or restore its volumes.

use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::{ExecRequest, Launch, ProgressSink, VolumeWork};

use super::Service;
use super::picture::Picture;
use crate::telemetry::events::EventKind;

/// Deleting the old data of a restore may take a while.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1800);

impl Picture {
    pub fn is_at_rest(&self) -> bool {
        self.replicas.values().all(|tracked| tracked.planned.is_down())
    }

    pub fn check_settled(&self) -> Result<(), Failure> {
        if !self.ledger.is_restoring {
            return Ok(());
        }
        let unfinished =
            || Failure::new(Code::BackupFailed, "a restore of the volumes is being finished");
        Err(self
            .settle_failure
            .clone()
            .unwrap_or_else(unfinished)
            .or_hint("the agent keeps at it; try again later"))
    }
}

impl Service {
    pub(super) fn volume_launch(&self, picture: &Picture) -> Result<Box<Launch>, Failure> {
        let current = picture.ledger.current().ok_or_else(|| self.not_deployed())?;
        Ok(Box::new(current.launch(&self.name, self.name.replica(&current.revision, 1, 1), 1)))
    }

    pub async fn pause(&self, report: ProgressSink<'_>) -> Result<(), Failure> {
        self.settled().await?;
        self.amend(|picture| {
            picture.is_paused = picture.ledger.current().is_some();
            picture.is_paused.then_some(()).ok_or_else(|| self.not_deployed())
        })?;
        self.halted(report).await
    }

    async fn settled(&self) -> Result<(), Failure> {
        let is_over = |picture: &Picture| {
            (!picture.ledger.is_restoring || picture.settle_failure.is_some()).then_some(())
        };
        self.until(SETTLE_TIMEOUT, is_over).await;
        self.look().check_settled()
    }

    pub async fn resume(&self, report: ProgressSink<'_>) -> Result<(), Failure> {
        self.amend(|picture| picture.is_paused = false);
        self.settled().await?;
        let Some(goal) = self.look().current_goal().filter(|goal| !goal.is_stopped) else {
            return Ok(());
        };
        let ready = self
            .until(goal.start_timeout + Duration::from_secs(10), |picture| {
                picture.serving().next().map(drop)
            })
            .await;
        ready.ok_or_else(|| {
            Failure::new(
                Code::GateFailed,
                format!("{} was started again, but is not ready", self.name),
            )
            .hint("`cutover logs` and `cutover status` say why")
        })?;
        report(Progress::GatePassed { targets: 1 });
        Ok(())
    }

    /// Once the pause is over, finishes or discards a restore. The accessory stays stopped until then,
    /// also after a power cut, because the mark is in the ledger.
    pub(super) fn settle_if_due(self: &Arc<Self>, picture: &mut Picture) {
        if !picture.ledger.is_restoring
            || picture.is_paused
            || picture.is_settling
            || !picture.is_at_rest()
        {
            return;
        }
        let (service, launch) = (self.clone(), self.volume_launch(picture));
        picture.is_settling = true;
        tokio::spawn(async move {
            let settled = async {
                let console = service
                    .around
                    .runtime
                    .open(ExecRequest::Volumes(launch?, VolumeWork::Settle), None)
                    .await?;
                match console.finish().await? {
                    (0, _) => service.look().write(|ledger| ledger.is_restoring = false),
                    (_, said) => Err(Failure::reported(
                        Code::BackupFailed,
                        format!("a restore cannot be finished: {}", said.trim()),
                    )),
                }
            };
            let failure = settled.await.err();
            service.events.note(
                EventKind::Restore,
                None,
                failure.as_ref().map_or("the volumes are whole", |it| &it.message),
            );
            let has_failed = failure.is_some();
            service.amend(|picture| picture.settle_failure = failure);
            if has_failed {
                tokio::time::sleep(Duration::from_secs(30)).await;
            }
            service.amend(|picture| picture.is_settling = false);
        });
    }
}
