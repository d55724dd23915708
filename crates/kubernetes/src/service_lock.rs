//! Takes a service's lock, and reads its state for the command that holds it.

use std::time::Duration;

use cutover_backend::{EventSource, ProgressEvent, not_deployed};
use cutover_protocol::status::{Action, Intent};
use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::{ServiceName, ShortName};
use tokio::time::{Instant, sleep};

use crate::api::{Api, Object, poll_interval, with_retries};
use crate::cluster::Cluster;
use crate::names;
use crate::resources::Pod;
use crate::state::lease::{Lock, LockRequest};
use crate::state::{PreparedRevision, Snapshot};

/// How long a deleted object may take to go, beyond any grace period.
const DELETION_TIMEOUT: Duration = Duration::from_secs(60);

pub struct LockedService<'a> {
    pub cluster: &'a Cluster,
    pub api: &'a Api,
    pub service: ServiceName,
    pub source: EventSource,
    pub lock: Lock,
    pub intent: Intent,
    /// As it was when the lock was taken.
    pub snapshot: Snapshot,
}

impl<'a> LockedService<'a> {
    /// The caller must release the lock.
    pub async fn acquire(
        cluster: &'a Cluster,
        service: ServiceName,
        action: Action,
        command: &str,
        member: Option<ShortName>,
    ) -> Result<Self, Failure> {
        let request = LockRequest {
            name: names::of_record(&service),
            labels: names::labels(&service),
            subject: service.to_string(),
            holder: cluster.operator.as_holder(command),
            source: EventSource { host: cluster.host.clone(), member },
        };
        let (api, source) = (cluster.api().await?, request.source.clone());
        let lock = request.acquire(cluster).await?;
        let intent = cluster.operator.intent(action);
        match Snapshot::fetch(api, &service).await {
            Ok(snapshot) => Ok(Self { cluster, api, service, source, lock, intent, snapshot }),
            Err(failure) => {
                lock.release().await;
                Err(failure)
            }
        }
    }

    pub fn report(&self, progress: Progress) {
        (self.cluster.sink)(ProgressEvent::Host(self.source.clone(), progress));
    }

    pub fn warn(&self, message: String, hint: &str) {
        self.report(Progress::HostWarning(Failure::new(Code::Degraded, message).hint(hint)));
    }

    /// The committed revision.
    pub fn current(&self) -> Result<PreparedRevision, Failure> {
        let current = self.snapshot.record.current().ok_or_else(|| not_deployed(&self.service))?;
        self.snapshot.stored(current).ok_or_else(|| {
            let secret = names::of_revision(&self.service, &current.revision);
            Failure::new(Code::StateDamaged, format!("the Secret {secret} is gone or damaged"))
                .hint("what runs is left alone; deploy it again")
        })
    }

    pub async fn wait_for_pods_to_go(&self, pods: &[Pod]) -> Result<(), Failure> {
        let grace = pods.iter().map(|pod| pod.spec.termination_grace_period_seconds).max();
        self.wait_until_gone(pods, Duration::from_secs(grace.unwrap_or(0).unsigned_abs())).await
    }

    /// The objects must be the service's own, and of one kind.
    pub async fn wait_until_gone<S, T>(
        &self,
        objects: &[Object<S, T>],
        grace: Duration,
    ) -> Result<(), Failure> {
        let Some(kind) = objects.first().map(|first| first.kind) else { return Ok(()) };
        let (labels, timeout) = (names::selector(&self.service), DELETION_TIMEOUT + grace);
        let began = Instant::now();
        loop {
            let live = with_retries(|| self.api.list(kind, &labels)).await?;
            let is_awaited =
                |live: &&Object| objects.iter().any(|own| own.metadata.uid == live.uid());
            let Some(left) = live.iter().find(is_awaited) else { return Ok(()) };
            if began.elapsed() > timeout {
                let message = format!("the {left} has not gone within {timeout:?}");
                return Err(Failure::new(Code::ClusterRefused, message));
            }
            sleep(poll_interval(began)).await;
        }
    }
}
