//! Detects, early and with the reason, that a pod will not start or has failed the health gate.

use std::collections::HashMap;
use std::time::Duration;

use cutover_protocol::{Code, Failure, GateReports, Progress};
use futures_util::StreamExt;
use tokio::time::Instant;

use crate::api::{Api, without_timestamp};
use crate::resources::{ContainerStatus, Event, Pod};

const LAST_LINES: u32 = 20;
/// A node may learn of a Secret a moment after it learns of the pod.
const CONFIG_TIMEOUT: Duration = Duration::from_secs(5);
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// For a volume to be made or attached, and a network to be set up.
const SETUP_TIMEOUT: Duration = Duration::from_secs(120);
/// For a pull, or a node that an autoscaler is adding.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default)]
struct PodHistory {
    first_seen: Option<Instant>,
    running_since: Option<Instant>,
    stuck_since: Option<Instant>,
    was_ready: bool,
    /// The restarts from before it was monitored.
    old_restarts: u32,
}

/// Monitors the pods of one rollout or one Job.
pub struct PodMonitor<'a> {
    api: &'a Api,
    /// How long a pod that runs has to get ready. A Job's pod need not.
    timeout: Option<Duration>,
    by_uid: HashMap<String, PodHistory>,
    began: Instant,
    reports: GateReports,
}

impl<'a> PodMonitor<'a> {
    pub fn new(api: &'a Api, timeout: Option<Duration>, before: &[Pod]) -> Self {
        let history = |pod: &Pod| PodHistory { old_restarts: pod.restarts(), ..Default::default() };
        let by_uid = before.iter().map(|pod| (pod.uid().to_owned(), history(pod))).collect();
        Self { api, timeout, by_uid, began: Instant::now(), reports: GateReports::default() }
    }

    /// Fails for what keeps its containers from starting. With `awaits_room`, other pods are terminating.
    pub async fn check_start(&mut self, pod: &Pod, awaits_room: bool) -> Result<(), Failure> {
        let (api, name) = (self.api, pod.name());
        let history = self.by_uid.entry(pod.uid().to_owned()).or_default();
        let age = history.first_seen.get_or_insert_with(Instant::now).elapsed();
        for container in pod.containers() {
            if let Some(why) = container.pull_error() {
                let message = format!("{} could not get its image: {why}", pod.name_of(container));
                return Err(Failure::new(Code::ImageUnavailable, message).hint(
                    "check the image's name and tag, that it is pushed, and `registry` and `pull`",
                ));
            }
        }
        let refused = pod
            .containers()
            .find(|container| container.waiting_reason().starts_with("CreateContainer"));
        let unschedulable = pod.unschedulable();
        let is_stuck = refused.is_some() || (unschedulable.is_some() && !awaits_room);
        history.stuck_since = is_stuck.then(|| history.stuck_since.unwrap_or_else(Instant::now));
        let stuck = history.stuck_since.map(|since| since.elapsed()).unwrap_or_default();
        if let Some(container) = refused
            && stuck > CONFIG_TIMEOUT
        {
            let (name, why) = (pod.name_of(container), container.waiting_message());
            return Err(Failure::new(Code::StartFailed, format!("{name} could not start: {why}")));
        }
        if let Some(why) = unschedulable
            && stuck > NODE_TIMEOUT
        {
            let events = Event::of_object(api, pod.uid()).await?;
            let adds_node =
                |event: &Event| matches!(&*event.reason, "TriggeredScaleUp" | "Nominated");
            let may_wait = (events.iter().any(adds_node) && stuck <= LONG_TIMEOUT)
                || (why.contains("unbound") && stuck <= SETUP_TIMEOUT);
            if !may_wait {
                return Err(Failure::new(Code::Unschedulable, format!("{name} is unschedulable: {why}"))
                    .hint("add nodes, lower `resources` or `rollout.max_surge`, or check the storage class"));
            }
        }
        if !pod.is_pending() || unschedulable.is_some() || history.running_since.is_some() {
            return Ok(());
        }
        let mut path_types = pod.spec.volumes.iter().flat_map(|volume| &volume.host_path.type_);
        if path_types.any(|path_type| !path_type.is_empty()) {
            for event in Event::of_object(api, pod.uid()).await? {
                if let Some((_, why)) = event.message.split_once("type check failed: ") {
                    let node = pod.spec.node_name.as_deref().unwrap_or_default();
                    let message = format!("{name} could not start on {node}: {why}");
                    return Err(Failure::new(Code::VolumeMismatch, message)
                        .hint("put it on every node, or correct the path in `volumes`"));
                }
            }
        }
        if age > SETUP_TIMEOUT
            && let Some(last) = Event::of_object(api, pod.uid()).await?.last()
            && last.r#type == "Warning"
        {
            let message = format!("{name} could not start: {}", last.message);
            return Err(Failure::new(Code::StartFailed, message));
        }
        Ok(())
    }

    /// Checks the start, and all that would fail the health gate on a host.
    pub async fn check(&mut self, pod: &Pod, awaits_room: bool) -> Result<(), Failure> {
        self.check_start(pod, awaits_room).await?;
        let history = self.by_uid.entry(pod.uid().to_owned()).or_default();
        if pod.containers().any(|container| container.started().is_some()) {
            history.running_since.get_or_insert_with(Instant::now);
        }
        let mut crashed = pod.crashed_container();
        if crashed.is_none() && pod.restarts() > history.old_restarts {
            crashed = pod.containers().max_by_key(|container| container.restart_count);
        }
        let unready = pod.containers().find(|container| !container.ready);
        let running_for = history.running_since.map(|since| since.elapsed()).unwrap_or_default();
        let (container, what, hint) = match (crashed, self.timeout) {
            (Some(container), _) => (
                crashed,
                container.exit().unwrap_or_else(|| "exited".to_owned()),
                "see its last lines above, and check `command` and `env`",
            ),
            _ if pod.has_ended() => (
                None,
                format!("has ended: {}", pod.status.message),
                "`cutover events` may say more",
            ),
            _ if pod.is_ready() => {
                history.was_ready = true;
                return Ok(());
            }
            _ if history.was_ready => {
                (unready, "passed its check, then failed it".into(), "see its last lines above")
            }
            (_, Some(timeout)) if running_for > timeout => (
                unready,
                format!("was not ready within {timeout:?}"),
                "fix the app or `healthcheck`, or raise `healthcheck.timeout`",
            ),
            _ => return Ok(()),
        };
        let (name, details) = match container {
            Some(container) => (pod.name_of(container), self.last_output(pod, container).await),
            None => (pod.replica(), Vec::new()),
        };
        let message = format!("health gate failed: {name} {what}");
        Err(Failure::new(Code::GateFailed, message).details(details).hint(hint))
    }

    /// Shows the last check of a pod that runs and has not become ready, where that is due.
    pub async fn show_wait(&mut self, pods: &[Pod]) -> Option<Progress> {
        let wait_of = |pod: &Pod| {
            let history = self.by_uid.get(pod.uid()).filter(|history| !history.was_ready)?;
            Some(history.running_since?.elapsed())
        };
        let waits = pods.iter().filter_map(|pod| Some((wait_of(pod)?, pod)));
        let (waited, pod) = waits.max_by_key(|(waited, _)| *waited)?;
        let now = self.began.elapsed();
        if !self.reports.is_due(waited, now) {
            return None;
        }
        let check = self.last_check(pod).await;
        self.reports.next(&pod.replica(), check, waited, now)
    }

    async fn last_check(&self, pod: &Pod) -> Option<String> {
        let events = Event::of_object(self.api, pod.uid()).await.ok()?;
        let failed = events.iter().rfind(|event| event.reason == "Unhealthy")?;
        Some(failed.message.trim_end().to_owned())
    }

    /// The container's last failed check and log lines. What cannot be read is left out.
    async fn last_output(&self, pod: &Pod, container: &ContainerStatus) -> Vec<String> {
        let check = self.last_check(pod).await.map(|check| format!("last check: {check}"));
        let has_restarted = container.restart_count > 0 && container.exit_code().is_none();
        let query = format!("tailLines={LAST_LINES}&previous={has_restarted}");
        let lines = match self.api.log(pod.name(), &container.name, &query).await {
            Ok(lines) => lines.collect().await,
            Err(_) => Vec::new(),
        };
        let heading = if lines.is_empty() { "it printed nothing" } else { "its last lines:" };
        let lines = lines.iter().map(|line| format!("  {}", without_timestamp(line)));
        check.into_iter().chain([heading.to_owned()]).chain(lines).collect()
    }
}
