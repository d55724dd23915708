//! The lock of a service or a group. No clocks are compared: a holder is alive if its Lease changes.

use std::time::Duration;

use cutover_protocol::{Code, Failure};
use cutover_spec::Labels;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{Api, Kind};
use crate::{manifest, names};

const RENEWAL: Duration = Duration::from_secs(1);
/// A Lease that has not changed for this long is taken over.
const LIFE: Duration = Duration::from_secs(10);
/// How long a holder waits for the cluster to confirm that it still is one.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Lease {
    /// When the last renewal that worked was sent. It closes when another has the Lease.
    renewed: watch::Receiver<Instant>,
    end: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

pub struct Claim {
    pub name: String,
    pub labels: Labels,
    /// How a message calls what is locked.
    pub subject: String,
    pub holder: String,
    pub wait: Duration,
}

/// Who holds it, for showing. One that seems stale may be from a machine with another time, so it is
/// read again after some renewals.
pub async fn holder(api: &Api, lease: Option<&Value>) -> Result<Option<String>, Failure> {
    let Some(lease) = lease else { return Ok(None) };
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse().ok());
    let age = Timestamp::now().duration_since(renewed.unwrap_or_default());
    if age.unsigned_abs() >= LIFE {
        sleep(2 * RENEWAL).await;
        let later = api.get(Kind::Lease, names::name(lease)).await?;
        if later.is_none_or(|later| version(&later) == version(lease)) {
            return Ok(None);
        }
    }
    Ok(lease["spec"]["holderIdentity"].as_str().map(str::to_owned))
}

fn version(lease: &Value) -> &Value {
    &lease["metadata"]["resourceVersion"]
}

impl Claim {
    /// In place of that version of it.
    async fn write(&self, api: &Api, version: &Value) -> Result<Option<Value>, Failure> {
        let spec = json!({"spec": {
            "holderIdentity": self.holder,
            "leaseDurationSeconds": LIFE.as_secs(),
            "renewTime": format!("{:.6}", Timestamp::now()),
        }});
        let mut lease = manifest::object(Kind::Lease, &self.name, self.labels.clone(), spec);
        lease.body["metadata"]["resourceVersion"] = version.clone();
        api.write(&lease).await
    }

    /// `tell` gets the name of a holder that is waited for.
    pub async fn acquire(self, api: &Api, tell: impl Fn(String)) -> Result<Lease, Failure> {
        let began = Instant::now();
        let (mut seen, mut has_told) = (None::<(Value, Instant)>, false);
        loop {
            let lapsed = seen.as_ref().filter(|(_, since)| since.elapsed() >= LIFE);
            if seen.is_none() || lapsed.is_some() {
                let (sent, replaced) = (Instant::now(), lapsed.map_or(&Value::Null, |(it, _)| it));
                if let Some(written) = self.write(api, replaced).await? {
                    return Ok(self.keep(api.clone(), version(&written).clone(), sent));
                }
            }
            let Some(lease) = api.get(Kind::Lease, &self.name).await? else {
                seen = None;
                continue;
            };
            let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or("nobody").to_owned();
            if seen.as_ref().is_none_or(|(it, _)| it != version(&lease)) {
                if seen.is_some() && began.elapsed() >= self.wait {
                    return Err(Failure::new(Code::Locked, format!("{} is locked by {holder}", self.subject))
                        .hint("try again when that command has ended, or wait for it with `--wait-lock 5m`"));
                }
                seen = Some((version(&lease).clone(), Instant::now()));
            }
            if !has_told && (!self.wait.is_zero() || began.elapsed() > 2 * RENEWAL) {
                has_told = true;
                tell(holder);
            }
            sleep(RENEWAL / 4).await;
        }
    }

    fn keep(self, api: Api, mut own: Value, sent: Instant) -> Lease {
        let ((news, renewed), (end, mut ended)) = (watch::channel(sent), oneshot::channel());
        let keeper = tokio::spawn(async move {
            while timeout(RENEWAL, &mut ended).await.is_err() {
                let sent = Instant::now();
                match self.write(&api, &own).await {
                    Ok(Some(written)) => {
                        own = version(&written).clone();
                        news.send_replace(sent);
                    }
                    // A renewal whose answer was lost has changed the version too.
                    Ok(None) => match api.get(Kind::Lease, &self.name).await {
                        Ok(Some(it)) if it["spec"]["holderIdentity"] == self.holder => {
                            own = version(&it).clone()
                        }
                        Ok(_) => return,
                        Err(_) => {}
                    },
                    Err(_) => {}
                }
            }
            // One that stays lapses by itself.
            api.delete_if(Kind::Lease, &self.name, json!({"resourceVersion": own})).await.ok();
        });
        Lease { renewed, end, keeper }
    }
}

impl Lease {
    /// Comes before each change: it passes only while no other command can have the Lease.
    pub async fn check(&self) -> Result<(), Failure> {
        let mut renewed = self.renewed.clone();
        let is_fresh = renewed.wait_for(|sent| sent.elapsed() < LIFE / 2);
        match timeout(PATIENCE, is_fresh).await {
            Ok(Ok(_)) if self.renewed.has_changed().is_ok() => Ok(()),
            Ok(_) => Err(Failure::new(Code::Locked, "the lock has passed to another command")),
            Err(_) => Err(Failure::new(Code::ClusterUnreachable, "the lock could not be renewed")),
        }
    }

    pub async fn release(self) {
        drop(self.end);
        timeout(LIFE, self.keeper).await.ok();
    }
}
