//! Polls a workload until its controller has carried out what was applied.

use std::collections::HashSet;
use std::time::Duration;

use cutover_protocol::{Code, Failure, Progress};
use tokio::time::{Instant, sleep};

use crate::api::{Api, Kind, Object, poll_interval, with_retries};
use crate::pod_monitor::{LONG_TIMEOUT, PodMonitor};
use crate::resources::{Counts, Event, Pod, Workload};
use crate::state::PreparedRevision;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// All its pods are of the revision, and have passed the health gate.
    Healthy,
    /// It has no more pods than wanted, in whatever state.
    ScaledDown,
    /// Nothing of it runs.
    Stopped,
    /// All its pods are of the revision, and this many of them serve.
    Restored { live: u32 },
}

/// The progress that has been reported so far.
#[derive(Default)]
struct Reported {
    starting: bool,
    running: bool,
    ready: u32,
}

pub struct RolloutMonitor<'a> {
    api: &'a Api,
    wanted: &'a PreparedRevision,
    pub applied: Workload,
    pods: PodMonitor<'a>,
    /// The UIDs of the pods that were there before.
    old_pods: HashSet<String>,
    /// The old pods are being replaced, though they have the revision's name.
    are_outdated: bool,
}

impl<'a> RolloutMonitor<'a> {
    /// `earlier` and `pods` are from before `applied` was.
    pub fn new(
        api: &'a Api,
        wanted: &'a PreparedRevision,
        applied: Workload,
        earlier: Option<&Workload>,
        pods: &[Pod],
    ) -> Self {
        let template = &wanted.release.template;
        let timeout = template.app.health.timeout * (1 + template.init.len() as u32);
        let are_outdated = earlier.is_some_and(|earlier| {
            earlier.has_revision(&wanted.record.revision)
                && earlier.pod_json() != applied.pod_json()
        });
        let old_pods = pods.iter().map(|pod| pod.uid().to_owned()).collect();
        let pods = PodMonitor::new(api, Some(timeout), pods);
        Self { api, wanted, applied, pods, old_pods, are_outdated }
    }

    async fn fetch(&self) -> Result<(Workload, Vec<Pod>), Failure> {
        let (api, applied) = (self.api, &self.applied);
        let live = with_retries(|| api.get(applied.kind, applied.name())).await?;
        let live: Option<Workload> = live.map(Object::typed).transpose()?;
        // The pods are read second, so that they are no older than the counts.
        let pods = with_retries(|| Pod::replicas(api, &self.wanted.release.service)).await?;
        let Some(live) = live.filter(|live| live.pod_json() == applied.pod_json()) else {
            let message = format!("somebody else has changed or deleted the {applied}");
            return Err(
                Failure::new(Code::ClusterRefused, message).hint("let only one tool manage it")
            );
        };
        Ok((live, pods))
    }

    fn is_wanted(&self, pod: &Pod) -> bool {
        pod.has_revision(&self.wanted.record.revision) && !pod.is_terminating()
    }

    async fn check_pods(&mut self, workload: &Workload, pods: &[Pod]) -> Result<(), Failure> {
        if workload.is_observed()
            && let Some(why) = workload.creation_error()
        {
            return Err(cannot_create(why));
        }
        let awaits_room = pods.iter().any(|pod| pod.is_terminating() && !pod.has_ended());
        for pod in pods {
            let is_past =
                self.old_pods.contains(pod.uid()) && (self.are_outdated || pod.has_ended());
            if self.is_wanted(pod) && !is_past {
                self.pods.check(pod, awaits_room).await?;
            }
        }
        Ok(())
    }

    fn has_reached(&self, goal: Goal, workload: &Workload, pods: &[Pod]) -> bool {
        let Counts { wanted, all, updated, available } = workload.counts();
        // While its kind changes, the pods of the other workload stay.
        let controller =
            if workload.kind == Kind::Deployment { Kind::ReplicaSet } else { workload.kind };
        let active: Vec<_> = pods
            .iter()
            .filter(|pod| pod.is_active() && pod.controller(controller).is_some())
            .collect();
        let ready =
            active.iter().filter(|pod| pod.is_ready() && self.is_wanted(pod)).count() as u32;
        // A DaemonSet leaves its old pod on a node that is down or tainted, and does not count it.
        let (has_no_old, has_count) = if workload.kind == Kind::DaemonSet {
            (updated >= wanted, wanted > 0)
        } else {
            let has_count = updated == all && active.len() as u32 == wanted;
            (active.iter().all(|pod| self.is_wanted(pod)), has_count)
        };
        workload.is_observed()
            && match goal {
                Goal::Healthy => has_no_old && has_count && available >= wanted && ready >= wanted,
                Goal::ScaledDown => active.len() as u32 <= wanted,
                Goal::Stopped => pods.iter().all(Pod::has_ended),
                Goal::Restored { live } => has_no_old && ready >= live.min(wanted),
            }
    }

    /// Gives the pods as they are when the goal is reached.
    pub async fn wait_for(
        &mut self,
        goal: Goal,
        report: impl Fn(Progress),
    ) -> Result<Vec<Pod>, Failure> {
        let (began, mut last_move, mut last_counts) = (Instant::now(), Instant::now(), None);
        let mut reported = Reported::default();
        loop {
            let (workload, pods) = self.fetch().await?;
            let counts = workload.counts();
            if goal == Goal::Healthy {
                self.check_pods(&workload, &pods).await?;
                if let Some(progress) = self.pods.show_wait(&pods).await {
                    report(progress);
                }
            }
            if goal == Goal::Healthy && workload.is_observed() {
                self.report_progress(counts, &pods, &mut reported, &report);
                if workload.kind == Kind::DaemonSet && counts.wanted == 0 {
                    return Err(Failure::new(
                        Code::Unschedulable,
                        format!("no node takes the {workload}"),
                    )
                    .hint("check the nodes, and their taints"));
                }
            }
            if self.has_reached(goal, &workload, &pods) {
                return Ok(pods);
            }
            if last_counts.replace(counts) != Some(counts) {
                last_move = Instant::now();
            }
            self.check_not_stalled(&workload, last_move.elapsed()).await?;
            sleep(poll_interval(began)).await;
        }
    }

    fn report_progress(
        &self,
        counts: Counts,
        pods: &[Pod],
        reported: &mut Reported,
        report: impl Fn(Progress),
    ) {
        let wanted = pods.iter().filter(|pod| self.is_wanted(pod));
        let ready = wanted.clone().filter(|pod| pod.is_ready()).count() as u32;
        let (old, new): (Vec<_>, Vec<_>) =
            wanted.partition(|pod| self.old_pods.contains(pod.uid()));
        if new.is_empty() {
            return;
        }
        if !reported.starting {
            reported.starting = true;
            let staying = if self.are_outdated { 0 } else { old.len() as u32 };
            report(Progress::Starting { count: counts.wanted.saturating_sub(staying) });
        }
        if !reported.running && new.iter().all(|pod| pod.started().is_some()) {
            reported.running = true;
            report(Progress::Running { replicas: new.into_iter().map(Pod::replica).collect() });
        }
        if ready > reported.ready && ready < counts.wanted && counts.updated < counts.wanted {
            reported.ready = ready;
            report(Progress::Rolling { ready, of: counts.wanted });
        }
    }

    /// Only a Deployment has a condition for pods that cannot be created. Other kinds have an event.
    async fn check_not_stalled(
        &self,
        workload: &Workload,
        stalled: Duration,
    ) -> Result<(), Failure> {
        let (release, template) = (&self.wanted.release, &self.wanted.release.template);
        let timeout = LONG_TIMEOUT
            + template.app.health.timeout
            + template.min_ready_time()
            + release.grace_period();
        let Counts { wanted, updated, available, .. } = workload.counts();
        let lacks_pods = updated < wanted && stalled > Duration::from_secs(5);
        if !lacks_pods && stalled <= timeout {
            return Ok(());
        }
        match Event::of_object(self.api, workload.uid()).await?.last() {
            Some(event) if event.reason == "FailedCreate" => Err(cannot_create(&event.message)),
            _ if stalled <= timeout => Ok(()),
            _ => {
                let message = format!(
                    "the {workload} has not moved for {timeout:?}: of {wanted} pod(s), {updated} are new and {available} serve"
                );
                Err(Failure::new(Code::GateFailed, message)
                    .hint("see `cutover events`, and whether all nodes are ready"))
            }
        }
    }

    /// Fails if a pod crashes or becomes unready in that time.
    pub async fn verify(&mut self, duration: Duration) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            let is_last = began.elapsed() >= duration;
            let (workload, pods) = self.fetch().await?;
            self.check_pods(&workload, &pods).await.map_err(|failure| match failure.code {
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
            sleep(poll_interval(began)).await;
        }
    }
}

fn cannot_create(why: &str) -> Failure {
    Failure::new(Code::ClusterRefused, format!("no pod can be created: {why}"))
}
