//! Preparing an accessory, which only a restart recreates.

use super::{Release, next_sequence};
use crate::drift::differences;
use crate::lock::Lease;
use crate::rollout::{PreparedRevision, Rollout};
use crate::transfer::artifacts::Supplier;
use crate::{Error, EventSink, HostFailure, ProgressEvent, left_behind};
use cutover_plan::revision::{self};
use cutover_protocol::agent::PrepareSource;
use cutover_protocol::report::Action;
use futures_util::future::try_join_all;

impl Release<'_> {
    /// An accessory that exists is started as it is, so nothing is built for it.
    pub async fn supply_accessory(
        &mut self,
        rollout: &Rollout<'_>,
        supplier: &mut Supplier<'_>,
    ) -> Result<(), Error> {
        let is_absent = rollout.leases.iter().any(|lease| lease.current().is_none());
        if is_absent || rollout.intent.action == Action::Restart {
            self.supply(supplier).await?;
        }
        Ok(())
    }

    /// Each host's accessory is a separate one. Only a restart recreates one that exists; anything
    /// else starts it as it is, and tells how its file has changed.
    pub async fn prepare_accessory(
        &self,
        rollout: &Rollout<'_>,
        sink: &EventSink,
    ) -> Result<Vec<PreparedRevision>, HostFailure> {
        left_behind(self.service, rollout.before()).into_iter().for_each(&**sink);
        let pick = async |lease: &Lease<'_>| {
            let host = lease.client.host();
            if let Some(current) =
                lease.current().filter(|_| rollout.intent.action != Action::Restart)
            {
                let keys = differences(lease.client, self.service, &self.template).await?;
                if !keys.is_empty() {
                    sink(ProgressEvent::FileChanged {
                        host: host.clone(),
                        service: rollout.service.clone(),
                        keys,
                        file: self.service.path.clone(),
                    });
                }
                let prepared = rollout
                    .prepare_one(lease, PrepareSource::Switched { is_stopped: false })
                    .await?;
                return Ok(PreparedRevision {
                    revision: current.revision.clone(),
                    sequence: current.sequence,
                    prepared,
                });
            }
            let prepared = self.prepare_on(rollout, lease, None, Default::default()).await?;
            let revision = revision::name(&self.base, std::slice::from_ref(&prepared.held));
            Ok(PreparedRevision { revision, sequence: next_sequence([rollout]), prepared })
        };
        try_join_all(rollout.leases.iter().map(pick)).await
    }
}
