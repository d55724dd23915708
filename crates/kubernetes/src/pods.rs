//! A pod, as the cluster reports it.

use std::net::SocketAddr;

use cutover_protocol::Failure;
use cutover_protocol::report::{ReplicaState, ReplicaStatus};
use cutover_spec::{ImageRef, Kubernetes, ReplicaName, Revision, ServiceName};
use jiff::Timestamp;
use serde_json::Value;

use crate::api::{Api, Kind};
use crate::names;

const PULL_FAULTS: [&str; 4] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

#[derive(Debug, Clone)]
pub struct Pod(pub Value);

/// One container's entry in a pod's status.
#[derive(Clone, Copy)]
pub struct Container<'a> {
    pub status: &'a Value,
    /// It is meant to end.
    pub runs_once: bool,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl<'a> Container<'a> {
    pub fn name(self) -> &'a str {
        text(&self.status["name"])
    }

    /// Its image by digest, unless that was loaded onto the node.
    pub fn image(self) -> Option<ImageRef> {
        let image: ImageRef = text(&self.status["imageID"]).rsplit("://").next()?.parse().ok()?;
        image.has_digest().then_some(image)
    }

    pub fn restarts(self) -> u32 {
        self.status["restartCount"].as_u64().and_then(|it| it.try_into().ok()).unwrap_or(0)
    }

    pub fn started(self) -> Option<Timestamp> {
        time(&self.status["state"]["running"]["startedAt"])
    }

    /// The reason, and the message.
    pub fn waiting(self) -> (&'a str, &'a str) {
        let waiting = &self.status["state"]["waiting"];
        (text(&waiting["reason"]), text(&waiting["message"]))
    }

    /// A node that pulls too many images at once tries again by itself.
    pub fn pull_fault(self) -> Option<&'a str> {
        let (reason, message) = self.waiting();
        (PULL_FAULTS.contains(&reason) && !message.contains("pull QPS exceeded")).then_some(message)
    }

    /// Whether it is down now, and should not be.
    pub fn has_crashed(self) -> bool {
        let code = self.status["state"]["terminated"]["exitCode"].as_i64();
        code.is_some_and(|code| code != 0 || !self.runs_once)
            || self.waiting().0 == "CrashLoopBackOff"
    }

    /// How its latest run that has ended did so.
    pub fn exit(self) -> Option<String> {
        let states = ["state", "lastState"].map(|key| &self.status[key]["terminated"]);
        let ended = states.into_iter().find(|it| !it.is_null())?;
        Some(match (text(&ended["reason"]), &ended["exitCode"]) {
            ("StartError", _) => format!("could not start: {}", text(&ended["message"])),
            ("OOMKilled", code) => format!("exited with code {code} (out of memory)"),
            (_, code) => format!("exited with code {code}"),
        })
    }
}

impl Pod {
    /// Those with these labels, the oldest first.
    pub async fn all(api: &Api, labels: &str) -> Result<Vec<Self>, Failure> {
        let mut pods: Vec<_> = api.list(Kind::Pod, labels).await?.into_iter().map(Self).collect();
        pods.sort_by_cached_key(|it| {
            (time(&it.0["metadata"]["creationTimestamp"]), it.name().to_owned())
        });
        Ok(pods)
    }

    pub async fn replicas(api: &Api, service: &ServiceName) -> Result<Vec<Self>, Failure> {
        Self::all(api, &format!("{},{}!={}", names::selector(service), names::KIND, names::JOB))
            .await
    }

    pub fn name(&self) -> &str {
        names::name(&self.0)
    }

    pub fn uid(&self) -> &str {
        text(&self.0["metadata"]["uid"])
    }

    pub fn replica(&self) -> ReplicaName {
        ReplicaName::observed(self.name())
    }

    /// As on a host, another container goes by the replica's name and its own.
    pub fn name_of(&self, container: &str) -> ReplicaName {
        match container {
            Kubernetes::OWN_CONTAINER => self.replica(),
            other => ReplicaName::observed(format!("{}--{other}", self.name())),
        }
    }

    pub fn revision(&self) -> Option<Revision> {
        names::revision(&self.0)
    }

    pub fn is_job(&self) -> bool {
        names::label(&self.0, names::KIND) == Some(names::JOB)
    }

    pub fn phase(&self) -> &str {
        text(&self.0["status"]["phase"])
    }

    pub fn is_leaving(&self) -> bool {
        !self.0["metadata"]["deletionTimestamp"].is_null()
    }

    /// An evicted pod stays in the list for a long time.
    pub fn has_ended(&self) -> bool {
        ["Failed", "Succeeded"].contains(&self.phase())
    }

    pub fn is_staying(&self) -> bool {
        !self.is_leaving() && !self.has_ended()
    }

    fn condition(&self, kind: &str) -> &Value {
        items(&self.0["status"]["conditions"]).find(|it| it["type"] == kind).unwrap_or(&Value::Null)
    }

    pub fn is_ready(&self) -> bool {
        self.is_staying() && self.condition("Ready")["status"] == "True"
    }

    /// The scheduler's reason for finding it no node.
    pub fn unschedulable(&self) -> Option<&str> {
        let scheduled = self.condition("PodScheduled");
        (scheduled["reason"] == "Unschedulable").then(|| text(&scheduled["message"]))
    }

    pub fn containers(&self) -> impl Iterator<Item = Container<'_>> {
        let is_sidecar = |status: &Value| {
            let mut specs = items(&self.0["spec"]["initContainers"]);
            specs.any(|it| it["name"] == status["name"] && it["restartPolicy"] == "Always")
        };
        let init = items(&self.0["status"]["initContainerStatuses"]);
        let own = items(&self.0["status"]["containerStatuses"]);
        init.map(move |status| Container { status, runs_once: !is_sidecar(status) })
            .chain(own.map(|status| Container { status, runs_once: self.is_job() }))
    }

    pub fn restarts(&self) -> u32 {
        self.containers().map(Container::restarts).sum()
    }

    /// The start of its own container's present run.
    pub fn started(&self) -> Option<Timestamp> {
        self.containers().find(|it| it.name() == Kubernetes::OWN_CONTAINER)?.started()
    }

    fn address(&self) -> Option<SocketAddr> {
        let own = &self.0["spec"]["containers"][0];
        let probe = &own["readinessProbe"];
        let served =
            items(&own["ports"]).find(|it| it["name"] == "http").map(|it| &it["containerPort"]);
        let mut ports =
            served.into_iter().chain([&probe["httpGet"]["port"], &probe["tcpSocket"]["port"]]);
        let port = ports.find_map(Value::as_u64)?.try_into().ok()?;
        Some(SocketAddr::new(self.0["status"]["podIP"].as_str()?.parse().ok()?, port))
    }

    pub fn status(&self, index: u32, is_accessory: bool) -> ReplicaStatus {
        let crashed = self.containers().find(|it| it.has_crashed());
        // A pod that has never been ready has been unready since before its container started.
        let has_relapsed = self.started().is_some_and(|started| {
            time(&self.condition("Ready")["lastTransitionTime"]).is_some_and(|it| it > started)
        });
        let state = match crashed {
            _ if self.is_leaving() => ReplicaState::Draining,
            _ if self.is_ready() => ReplicaState::Ready,
            Some(it) if it.restarts() >= 2 => ReplicaState::CrashLoop,
            Some(_) => ReplicaState::Exited,
            None if has_relapsed => ReplicaState::Unready,
            None => ReplicaState::Starting,
        };
        let waiting = self.containers().map(|it| it.waiting().1).find(|it| !it.is_empty());
        let detail = crashed
            .and_then(Container::exit)
            .or(self.unschedulable().or(waiting).map(str::to_owned));
        ReplicaStatus {
            name: self.replica(),
            revision: self.revision().filter(|_| !is_accessory),
            state,
            address: self.address(),
            index,
            restarts: self.restarts(),
            started: self.started(),
            check: None,
            detail: detail.filter(|_| !self.is_leaving()),
            node: self.0["spec"]["nodeName"].as_str().map(str::to_owned),
        }
    }
}
