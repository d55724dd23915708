//! Locks a service or a group with a Lease. No clocks are compared: a holder counts as alive while its
//! Lease keeps changing.

use std::time::Duration;

use cutover_backend::{EventSource, ProgressEvent};
use cutover_protocol::agent::LOCKED_HINT;
use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::Labels;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{Api, Kind};
use crate::cluster::Cluster;
use crate::manifest;
use crate::resources::Lease;

const RENEWAL: Duration = Duration::from_secs(1);
/// A Lease that has not changed for this long is taken over.
const LEASE_DURATION: Duration = Duration::from_secs(10);
/// How long a holder waits for the cluster to confirm that it still is one.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Lock {
    /// When the last renewal that worked was sent. It closes when another has the Lease.
    renewed: watch::Receiver<Instant>,
    end: oneshot::Sender<()>,
    renewer: JoinHandle<()>,
}

pub struct LockRequest {
    pub name: String,
    pub labels: Labels,
    /// What is locked, for messages.
    pub subject: String,
    pub holder: String,
    /// The source of the event that reports a wait.
    pub source: EventSource,
}

/// Who holds the lock. A Lease that seems stale may be from a machine with another time, so it is read
/// again after some renewals.
pub async fn holder(api: &Api, lease: Option<&Lease>) -> Result<Option<String>, Failure> {
    let Some(lease) = lease else { return Ok(None) };
    let age = Timestamp::now().duration_since(lease.spec.renew_time.unwrap_or_default());
    if age.unsigned_abs() >= LEASE_DURATION {
        sleep(2 * RENEWAL).await;
        let later = Lease::get(api, lease.name()).await?;
        if later
            .is_none_or(|later| later.metadata.resource_version == lease.metadata.resource_version)
        {
            return Ok(None);
        }
    }
    Ok(lease.spec.holder_identity.clone())
}

impl LockRequest {
    /// Creates the Lease, or replaces that version of it. Gives the new version if it came first.
    async fn write(&self, api: &Api, version: Option<&str>) -> Result<Option<String>, Failure> {
        let spec = json!({"spec": {
            "holderIdentity": self.holder,
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            "renewTime": format!("{:.6}", Timestamp::now()),
        }});
        let mut lease = manifest::object(Kind::Lease, &self.name, self.labels.clone(), spec);
        lease.body["metadata"]["resourceVersion"] = json!(version);
        Ok(api.write(&lease).await?.map(|written| written.metadata.resource_version))
    }

    pub async fn acquire(self, cluster: &Cluster) -> Result<Lock, Failure> {
        let (api, began) = (cluster.api().await?, Instant::now());
        let (mut seen, mut has_announced) = (None::<(String, Instant)>, false);
        loop {
            let lapsed = seen.as_ref().filter(|(_, since)| since.elapsed() >= LEASE_DURATION);
            if seen.is_none() || lapsed.is_some() {
                let (sent, replaced) =
                    (Instant::now(), lapsed.map(|(version, _)| version.as_str()));
                if let Some(version) = self.write(api, replaced).await? {
                    return Ok(self.renew(api.clone(), version, sent));
                }
            }
            let Some(lease) = Lease::get(api, &self.name).await? else {
                seen = None;
                continue;
            };
            let holder = lease.spec.holder_identity.unwrap_or_else(|| "nobody".to_owned());
            let version = lease.metadata.resource_version;
            if seen.as_ref().is_none_or(|(earlier, _)| *earlier != version) {
                if seen.is_some() && began.elapsed() >= cluster.wait_lock {
                    return Err(Failure::new(
                        Code::Locked,
                        format!("{} is locked by {holder}", self.subject),
                    )
                    .hint(LOCKED_HINT));
                }
                seen = Some((version, Instant::now()));
            }
            if !has_announced && (!cluster.wait_lock.is_zero() || began.elapsed() > 2 * RENEWAL) {
                has_announced = true;
                let progress = Progress::WaitingForLock { holder };
                (cluster.sink)(ProgressEvent::Host(self.source.clone(), progress));
            }
            sleep(RENEWAL / 4).await;
        }
    }

    fn renew(self, api: Api, mut own: String, sent: Instant) -> Lock {
        let ((renewals, renewed), (end, mut ended)) = (watch::channel(sent), oneshot::channel());
        let renewer = tokio::spawn(async move {
            while timeout(RENEWAL, &mut ended).await.is_err() {
                let sent = Instant::now();
                match self.write(&api, Some(&own)).await {
                    Ok(Some(written)) => {
                        own = written;
                        renewals.send_replace(sent);
                    }
                    // A renewal whose answer was lost has changed the version too.
                    Ok(None) => match Lease::get(&api, &self.name).await {
                        Ok(Some(lease))
                            if lease.spec.holder_identity.as_ref() == Some(&self.holder) =>
                        {
                            own = lease.metadata.resource_version
                        }
                        Ok(_) => return,
                        Err(_) => {}
                    },
                    Err(_) => {}
                }
            }
            // If this fails, the Lease lapses by itself.
            api.delete_if(Kind::Lease, &self.name, json!({"resourceVersion": own})).await.ok();
        });
        Lock { renewed, end, renewer }
    }
}

impl Lock {
    /// Comes before each change: it passes only while no other command can have the Lease.
    pub async fn check(&self) -> Result<(), Failure> {
        let mut renewed = self.renewed.clone();
        let is_fresh = renewed.wait_for(|sent| sent.elapsed() < LEASE_DURATION / 2);
        match timeout(CONFIRM_TIMEOUT, is_fresh).await {
            Ok(Ok(_)) if self.renewed.has_changed().is_ok() => Ok(()),
            Ok(_) => Err(Failure::new(Code::Locked, "the lock has passed to another command")),
            Err(_) => Err(Failure::new(Code::ClusterUnreachable, "the lock could not be renewed")),
        }
    }

    pub async fn release(self) {
        drop(self.end);
        timeout(LEASE_DURATION, self.renewer).await.ok();
    }
}
