//! Prepares an accessory, which only a restart recreates.

use super::{Release, next_sequence};
use crate::lease::Lease;
use crate::release::drift::differences;
use crate::rollout::{LeasedService, PreparedRevision};
use crate::transfer::artifacts::ArtifactBuilder;
use crate::{Error, EventSink, HostFailure, ProgressEvent, left_behind};
use cutover_plan::revisions;
use cutover_protocol::agent::PrepareSource;
use cutover_protocol::status::Action;
use futures_util::future::try_join_all;

impl Release<'_> {
    /// An accessory that exists is started as it is, so nothing is built for it.
    pub async fn build_for_accessory(
        &mut self,
        leased: &LeasedService<'_>,
        builder: &mut ArtifactBuilder<'_>,
    ) -> Result<(), Error> {
        let is_absent = leased.leases.iter().any(|lease| lease.current().is_none());
        if is_absent || leased.intent.action == Action::Restart {
            self.build(builder).await?;
        }
        Ok(())
    }

    /// Each host's accessory is a separate one. Only a restart recreates one that exists; anything
    /// else starts it as it is, and tells how its file has changed.
    pub async fn prepare_accessory(
        &self,
        leased: &LeasedService<'_>,
        sink: &EventSink,
    ) -> Result<Vec<PreparedRevision>, HostFailure> {
        left_behind(self.service, leased.before()).into_iter().for_each(&**sink);
        let one = async |lease: &Lease<'_>| {
            let host = lease.client.host();
            if let Some(current) =
                lease.current().filter(|_| leased.intent.action != Action::Restart)
            {
                let keys = differences(lease.client, self.service, &self.template).await?;
                if !keys.is_empty() {
                    sink(ProgressEvent::FileChanged {
                        host: host.clone(),
                        service: leased.service.clone(),
                        keys,
                        file: self.service.path.clone(),
                    });
                }
                let prepared = leased
                    .prepare_one(lease, PrepareSource::Switched { is_stopped: false })
                    .await?;
                return Ok(PreparedRevision {
                    revision: current.revision.clone(),
                    sequence: current.sequence,
                    prepared,
                });
            }
            let prepared = self.prepare_on(leased, lease, None, Default::default()).await?;
            let revision = revisions::name(&self.base, std::slice::from_ref(&prepared.held));
            Ok(PreparedRevision { revision, sequence: next_sequence([leased]), prepared })
        };
        try_join_all(leased.leases.iter().map(one)).await
    }
}
