//! Telling, early and with the reason, that a pod will not come up.

use std::collections::HashMap;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use futures_util::StreamExt;
use tokio::time::Instant;

use crate::api::Api;
use crate::events;
use crate::pods::{Container, Pod, items, text};

const LAST_LINES: u32 = 20;
/// A node may be told of a Secret a moment after it is told of the pod.
const CONFIG_PATIENCE: Duration = Duration::from_secs(5);
const NODE_PATIENCE: Duration = Duration::from_secs(5);
/// For a volume to be made or attached, and a network to be set up.
const SETUP_PATIENCE: Duration = Duration::from_secs(120);
/// For a pull, or a node that an autoscaler is adding.
pub const LONG_PATIENCE: Duration = Duration::from_secs(600);

struct Seen {
    since: Instant,
    running_since: Option<Instant>,
    stuck_since: Option<Instant>,
    was_ready: bool,
    /// Those before it was watched.
    restarts: u32,
}

impl Seen {
    fn new(restarts: u32) -> Self {
        Self {
            since: Instant::now(),
            running_since: None,
            stuck_since: None,
            was_ready: false,
            restarts,
        }
    }
}

/// What is remembered of the pods of one rollout or one Job.
pub struct Watcher<'a> {
    api: &'a Api,
    /// How long a pod that runs has to get ready. A Job's need not.
    timeout: Option<Duration>,
    seen: HashMap<String, Seen>,
}

impl<'a> Watcher<'a> {
    pub fn new(api: &'a Api, timeout: Option<Duration>, before: &[Pod]) -> Self {
        let seen = before.iter().map(|pod| (pod.uid().to_owned(), Seen::new(pod.restarts())));
        Self { api, timeout, seen: seen.collect() }
    }

    /// Fails for what keeps its containers from being started. `awaits_room`: other pods are leaving.
    pub async fn check_start(&mut self, pod: &Pod, awaits_room: bool) -> Result<(), Failure> {
        let (api, name) = (self.api, pod.name());
        let seen = self.seen.entry(pod.uid().to_owned()).or_insert_with(|| Seen::new(0));
        if let Some((container, why)) = pod.containers().find_map(|it| Some((it, it.pull_fault()?)))
        {
            let message =
                format!("{} could not get its image: {why}", pod.name_of(container.name()));
            return Err(Failure::new(Code::ImageUnavailable, message).hint(
                "check the image's name and tag, that it is pushed, and `registry` and `pull`",
            ));
        }
        let is_refused = |it: &Container| it.waiting().0.starts_with("CreateContainer");
        let (refused, unplaced) = (pod.containers().find(is_refused), pod.unschedulable());
        let is_stuck = refused.is_some() || (unplaced.is_some() && !awaits_room);
        seen.stuck_since = is_stuck.then(|| seen.stuck_since.unwrap_or_else(Instant::now));
        let stuck = seen.stuck_since.map(|since| since.elapsed()).unwrap_or_default();
        if let Some(container) = refused.filter(|_| stuck > CONFIG_PATIENCE) {
            let message = format!(
                "{} could not start: {}",
                pod.name_of(container.name()),
                container.waiting().1
            );
            return Err(Failure::new(Code::StartFailed, message));
        }
        if let Some(why) = unplaced.filter(|_| stuck > NODE_PATIENCE) {
            let told = events::of_object(api, pod.uid()).await?;
            let is_helped = told
                .iter()
                .any(|it| ["TriggeredScaleUp", "Nominated"].contains(&text(&it["reason"])));
            let patience = match is_helped {
                true => LONG_PATIENCE,
                false if why.contains("unbound") => SETUP_PATIENCE,
                false => NODE_PATIENCE,
            };
            if stuck > patience {
                return Err(Failure::new(Code::Unschedulable, format!("{name} is unschedulable: {why}"))
                    .hint("add nodes, lower `resources` or `rollout.max_surge`, or check the storage class"));
            }
        }
        let is_being_set_up =
            pod.phase() == "Pending" && unplaced.is_none() && seen.running_since.is_none();
        let has_typed_path =
            items(&pod.0["spec"]["volumes"]).any(|it| !text(&it["hostPath"]["type"]).is_empty());
        if is_being_set_up && has_typed_path {
            for event in events::of_object(api, pod.uid()).await? {
                if let Some((_, why)) = text(&event["message"]).split_once("type check failed: ") {
                    let node = text(&pod.0["spec"]["nodeName"]);
                    let message = format!("{name} could not start on {node}: {why}");
                    return Err(Failure::new(Code::VolumeMismatch, message)
                        .hint("put it on every node, or correct the path in `volumes`"));
                }
            }
        }
        if is_being_set_up && seen.since.elapsed() > SETUP_PATIENCE {
            let told = events::of_object(api, pod.uid()).await?;
            if let Some(last) = told.last().filter(|it| it["type"] == "Warning") {
                let message = format!("{name} could not start: {}", text(&last["message"]));
                return Err(Failure::new(Code::StartFailed, message));
            }
        }
        Ok(())
    }

    /// The same, and for what would fail the health gate on a host.
    pub async fn check(&mut self, pod: &Pod, awaits_room: bool) -> Result<(), Failure> {
        self.check_start(pod, awaits_room).await?;
        let Some(seen) = self.seen.get_mut(pod.uid()) else { return Ok(()) };
        if pod.containers().any(|it| it.started().is_some()) {
            seen.running_since.get_or_insert_with(Instant::now);
        }
        let restarted = pod.containers().filter(|_| pod.restarts() > seen.restarts);
        let crashed = pod
            .containers()
            .find(|it| it.has_crashed())
            .or(restarted.max_by_key(|it| it.restarts()));
        let unready = || pod.containers().find(|it| it.status["ready"] != true);
        let late =
            self.timeout.filter(|it| seen.running_since.is_some_and(|since| since.elapsed() > *it));
        let (container, what, hint) = match (crashed, late) {
            (Some(it), _) => (
                crashed,
                it.exit().unwrap_or_else(|| "exited".to_owned()),
                "see its last lines above, and check `command` and `env`",
            ),
            _ if pod.has_ended() => (
                None,
                format!("has ended: {}", text(&pod.0["status"]["message"])),
                "`cutover events` may say more",
            ),
            _ if pod.is_ready() => {
                seen.was_ready = true;
                return Ok(());
            }
            _ if seen.was_ready => (
                unready(),
                "passed its check, then failed it".to_owned(),
                "see its last lines above",
            ),
            (_, Some(timeout)) => (
                unready(),
                format!("was not ready within {timeout:?}"),
                "mend the app or `healthcheck`, or raise `healthcheck.timeout`",
            ),
            _ => return Ok(()),
        };
        let name = container.map_or(pod.replica(), |it| pod.name_of(it.name()));
        let failure = Failure::new(Code::GateFailed, format!("health gate failed: {name} {what}"));
        Err(failure.details(self.evidence(pod, container).await).hint(hint))
    }

    /// What cannot be read is left out.
    async fn evidence(&self, pod: &Pod, container: Option<Container<'_>>) -> Vec<String> {
        let Some(container) = container else { return Vec::new() };
        let told = events::of_object(self.api, pod.uid()).await.unwrap_or_default();
        let check = told.iter().rfind(|it| it["reason"] == "Unhealthy");
        let check = check.map(|it| format!("last check: {}", text(&it["message"]).trim_end()));
        let is_past = container.restarts() > 0 && container.status["state"]["terminated"].is_null();
        let query = format!("tailLines={LAST_LINES}&previous={is_past}");
        let lines = match self.api.log(pod.name(), container.name(), &query).await {
            Ok(lines) => lines.collect().await,
            Err(_) => Vec::new(),
        };
        let heading = if lines.is_empty() { "it printed nothing" } else { "its last lines:" };
        let lines =
            lines.iter().map(|line| format!("  {}", line.split_once(' ').map_or("", |it| it.1)));
        check.into_iter().chain([heading.to_owned()]).chain(lines).collect()
    }
}
