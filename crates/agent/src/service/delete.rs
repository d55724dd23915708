//! Removing a service from the host.

use std::time::Duration;

use cutover_protocol::agent::Delete;
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::ProgressSink;

use super::Service;
use super::attempt::time_to_leave;
use super::change::LAST_DRAIN;
use super::picture::Picture;
use crate::telemetry::events::EventKind;

impl Service {
    pub async fn delete(&self, call: &Delete, report: ProgressSink<'_>) -> Result<(), Failure> {
        let (patience, stop) = self.amend(|picture| {
            let stop = picture.ledger.current().map(|current| current.template.stop);
            if picture.ledger.generation != call.turn.generation {
                picture.check_turn(&call.turn)?;
                // Half-swapped volumes must not be left to a later accessory of this name.
                picture
                    .check_settled()
                    .or_else(|failure| if call.volumes { Ok(()) } else { Err(failure) })?;
                picture.write(|ledger| ledger.delete())?;
            }
            stop.iter().for_each(|_| self.events.note(EventKind::Change, None, "deleted"));
            picture.attempt = None;
            self.forget_rollouts();
            Ok::<_, Failure>((
                time_to_leave(&picture.ledger) + Duration::from_secs(60),
                stop.unwrap_or_default(),
            ))
        })?;
        self.remove_job(stop).await?;
        if let Some(progress) = self.leaving_after(LAST_DRAIN).await {
            report(progress);
        }
        let is_gone = |picture: &Picture| {
            (picture.replicas.is_empty() && picture.obstacle().is_none()).then_some(())
        };
        if self.until(patience, is_gone).await.is_none() {
            let failure = self
                .look()
                .obstacle()
                .unwrap_or_else(|| Failure::new(Code::Engine, "a replica does not stop"));
            return Err(
                failure.or_hint("the agent keeps trying; `cutover status` shows what is left")
            );
        }
        self.tidy().await?;
        if call.volumes {
            let volumes = match self.around.runtime.storage() {
                Some(storage) => storage.remove_volumes(&self.name).await?,
                None => Vec::new(),
            };
            report(Progress::VolumesRemoved { volumes });
        }
        report(Progress::Deleted);
        Ok(())
    }
}
