//! Following a workload until it has come to what was applied.

use std::collections::HashSet;
use std::time::Duration;

use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::Revision;
use tokio::time::{Instant, sleep};

use crate::api::{Api, Kind};
use crate::events;
use crate::faults::{LONG_PATIENCE, Watcher};
use crate::pods::{Pod, text};
use crate::release::Release;
use crate::workload::{Counts, Workload};

/// For how long the API server may be out of reach, as in its upgrade.
const OUTAGE: Duration = Duration::from_secs(60);

/// How often to look at what has been going on since `began`.
pub fn pause(began: Instant) -> Duration {
    (began.elapsed() / 20).clamp(Duration::from_millis(100), Duration::from_secs(1))
}

/// Tries again while the API server is out of reach.
pub async fn patiently<T, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let began = Instant::now();
    loop {
        match call().await {
            Err(it) if it.code == Code::ClusterUnreachable && began.elapsed() < OUTAGE => {
                sleep(Duration::from_secs(1)).await;
            }
            outcome => return outcome,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    /// All its pods are of the revision, and have passed the gate.
    Well,
    /// It has no more pods than wanted, however they are.
    Fewer,
    /// Nothing of it runs.
    Gone,
    /// All its pods are of the revision, and this many of them serve.
    AsBefore { live: u32 },
}

pub struct Follower<'a> {
    api: &'a Api,
    release: &'a Release,
    revision: &'a Revision,
    applied: &'a Workload,
    watcher: Watcher<'a>,
    /// The pods that were there before.
    known: HashSet<String>,
    /// They are being replaced, though they have the revision's name.
    doubts_known: bool,
}

impl<'a> Follower<'a> {
    pub fn new(
        api: &'a Api,
        (release, revision): (&'a Release, &'a Revision),
        applied: &'a Workload,
        (earlier, pods): (Option<&Workload>, &[Pod]),
    ) -> Self {
        let template = &release.template;
        let timeout = template.app.health.timeout * (1 + template.init.len() as u32);
        Self {
            api,
            release,
            revision,
            applied,
            watcher: Watcher::new(api, Some(timeout), pods),
            known: pods.iter().map(|pod| pod.uid().to_owned()).collect(),
            doubts_known: earlier.is_some_and(|it| {
                it.revision().as_ref() == Some(revision) && it.pod() != applied.pod()
            }),
        }
    }

    async fn look(&self) -> Result<(Workload, Vec<Pod>), Failure> {
        let (kind, name) = (self.applied.kind, self.applied.name());
        let body = patiently(|| self.api.get(kind, name)).await?;
        // Read second, they are no older than the counts.
        let pods = patiently(|| Pod::replicas(self.api, &self.release.service)).await?;
        let is_same = |it: &Workload| it.pod() == self.applied.pod();
        let workload =
            body.map(|body| Workload { kind, body }).filter(is_same).ok_or_else(|| {
                Failure::new(
                    Code::ClusterRefused,
                    format!("somebody else has changed or deleted the {kind} {name}"),
                )
                .hint("let only one tool manage it")
            })?;
        Ok((workload, pods))
    }

    fn is_own(&self, pod: &Pod) -> bool {
        pod.revision().as_ref() == Some(self.revision) && !pod.is_leaving()
    }

    async fn judge(&mut self, workload: &Workload, pods: &[Pod]) -> Result<(), Failure> {
        if let Some(why) = workload.refusal().filter(|_| workload.is_observed()) {
            return Err(Failure::new(
                Code::ClusterRefused,
                format!("no pod can be created: {why}"),
            ));
        }
        let awaits_room = pods.iter().any(|pod| pod.is_leaving() && !pod.has_ended());
        for pod in pods {
            let is_past = self.known.contains(pod.uid()) && (self.doubts_known || pod.has_ended());
            if self.is_own(pod) && !is_past {
                self.watcher.check(pod, awaits_room).await?;
            }
        }
        Ok(())
    }

    fn has_reached(&self, aim: Aim, workload: &Workload, pods: &[Pod]) -> bool {
        let Counts { wanted, all, updated, available } = workload.counts();
        // While its kind changes, the pods of the other workload stay.
        let is_of_kind = |pod: &&Pod| match text(&pod.0["metadata"]["ownerReferences"][0]["kind"]) {
            "ReplicaSet" => workload.kind == Kind::Deployment,
            kind => kind == workload.kind.to_string(),
        };
        let staying: Vec<_> =
            pods.iter().filter(|pod| pod.is_staying()).filter(is_of_kind).collect();
        let ready = staying.iter().filter(|pod| pod.is_ready() && self.is_own(pod)).count() as u32;
        // A DaemonSet leaves its old pod on a node that is down or tainted, and does not count it.
        let is_daemon = workload.kind == Kind::DaemonSet;
        let is_pure =
            if is_daemon { updated >= wanted } else { staying.iter().all(|pod| self.is_own(pod)) };
        let is_exact =
            if is_daemon { wanted > 0 } else { updated == all && staying.len() as u32 == wanted };
        workload.is_observed()
            && match aim {
                Aim::Well => is_pure && is_exact && available >= wanted && ready >= wanted,
                Aim::Fewer => staying.len() as u32 <= wanted,
                Aim::Gone => pods.iter().all(Pod::has_ended),
                Aim::AsBefore { live } => is_pure && ready >= live.min(wanted),
            }
    }

    /// Gives the pods as they then are.
    pub async fn reach(&mut self, aim: Aim, tell: impl Fn(Progress)) -> Result<Vec<Pod>, Failure> {
        let patience = LONG_PATIENCE
            + self.release.template.app.health.timeout
            + self.release.template.proving_time()
            + self.release.grace();
        let (began, mut moved, mut last) = (Instant::now(), Instant::now(), None);
        let (mut told_start, mut told_run, mut told_ready) = (false, false, 0);
        loop {
            let (workload, pods) = self.look().await?;
            if aim == Aim::Well {
                self.judge(&workload, &pods).await?;
            }
            let has_reached = self.has_reached(aim, &workload, &pods);
            let counts = workload.counts();
            let new: Vec<_> = pods
                .iter()
                .filter(|it| self.is_own(it) && !self.known.contains(it.uid()))
                .collect();
            if aim == Aim::Well && !new.is_empty() && workload.is_observed() {
                if !std::mem::replace(&mut told_start, true) {
                    let present =
                        pods.iter().filter(|it| self.is_own(it) && !self.doubts_known).count();
                    let spared = present.saturating_sub(new.len()) as u32;
                    tell(Progress::Starting { count: counts.wanted.saturating_sub(spared) });
                }
                if new.iter().all(|it| it.started().is_some())
                    && !std::mem::replace(&mut told_run, true)
                {
                    tell(Progress::Running {
                        replicas: new.iter().map(|it| it.replica()).collect(),
                    });
                }
                let ready =
                    pods.iter().filter(|it| self.is_own(it) && it.is_ready()).count() as u32;
                if ready > told_ready && ready < counts.wanted && counts.updated < counts.wanted {
                    told_ready = ready;
                    tell(Progress::Rolling { ready, of: counts.wanted });
                }
            }
            if aim == Aim::Well
                && workload.kind == Kind::DaemonSet
                && workload.is_observed()
                && counts.wanted == 0
            {
                let message = format!("no node takes the DaemonSet {}", workload.name());
                return Err(Failure::new(Code::Unschedulable, message)
                    .hint("check the nodes, and their taints"));
            }
            if has_reached {
                return Ok(pods);
            }
            if last.replace(counts) != Some(counts) {
                moved = Instant::now();
            }
            self.check_movement(&workload, counts, moved.elapsed(), patience).await?;
            sleep(pause(began)).await;
        }
    }

    /// Only a Deployment has a condition for pods that cannot be created.
    async fn check_movement(
        &self,
        workload: &Workload,
        counts: Counts,
        still: Duration,
        patience: Duration,
    ) -> Result<(), Failure> {
        let lacks_pods = counts.updated < counts.wanted && still > Duration::from_secs(5);
        if !lacks_pods && still <= patience {
            return Ok(());
        }
        let told = events::of_object(self.api, text(&workload.body["metadata"]["uid"])).await?;
        match told.last().filter(|it| it["reason"] == "FailedCreate") {
            Some(it) => Err(Failure::new(
                Code::ClusterRefused,
                format!("no pod can be created: {}", text(&it["message"])),
            )),
            None if still <= patience => Ok(()),
            None => {
                let Counts { wanted, updated, available, .. } = counts;
                let message = format!(
                    "the {} {} has not moved for {patience:?}: of {wanted} pod(s), {updated} are new and {available} serve",
                    workload.kind,
                    workload.name()
                );
                Err(Failure::new(Code::GateFailed, message)
                    .hint("see `cutover events`, and whether all nodes are ready"))
            }
        }
    }

    /// Fails if a pod crashes or relapses in that time.
    pub async fn verify(&mut self, duration: Duration) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let is_last = began.elapsed() >= duration;
            let (workload, pods) = self.look().await?;
            self.judge(&workload, &pods).await.map_err(|failure| match failure.code {
                Code::GateFailed => Failure {
                    code: Code::VerifyFailed,
                    message: failure.message.replacen("health gate", "verification", 1),
                    ..failure
                },
                _ => failure,
            })?;
            if is_last {
                return Ok(());
            }
            sleep(pause(began)).await;
        }
    }
}
