//! Says what state a pod and its containers are in.

use std::net::SocketAddr;

use cutover_protocol::Failure;
use cutover_protocol::problem::AbnormalExit;
use cutover_protocol::status::{ReplicaState, ReplicaStatus};
use cutover_spec::{ImageRef, Kubernetes, ReplicaName, ServiceName};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::types::{Condition, ContainerStatus, Pod, PodSpec};
use crate::api::{Api, Kind};
use crate::names;

const PULL_ERRORS: [&str; 4] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

impl ContainerStatus {
    /// Its image by digest, unless that was loaded onto the node.
    pub fn image(&self) -> Option<ImageRef> {
        let image: ImageRef = self.image_id.rsplit("://").next()?.parse().ok()?;
        image.has_digest().then_some(image)
    }

    pub fn started(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.state.running.as_ref()?.started_at.as_ref()?.0.as_second()).ok()
    }

    pub fn waiting_reason(&self) -> &str {
        self.state.waiting.as_ref().and_then(|state| state.reason.as_deref()).unwrap_or_default()
    }

    pub fn waiting_message(&self) -> &str {
        self.state.waiting.as_ref().and_then(|state| state.message.as_deref()).unwrap_or_default()
    }

    /// A node that pulls too many images at once tries again by itself.
    pub fn pull_error(&self) -> Option<&str> {
        let message = self.waiting_message();
        (PULL_ERRORS.contains(&self.waiting_reason()) && !message.contains("pull QPS exceeded"))
            .then_some(message)
    }

    /// None unless its present run has ended.
    pub fn exit_code(&self) -> Option<i32> {
        Some(self.state.terminated.as_ref()?.exit_code)
    }

    fn abnormal_exit(&self) -> Option<AbnormalExit> {
        let ended = self.state.terminated.as_ref().or(self.last_state.terminated.as_ref())?;
        let time = Timestamp::from_second(ended.finished_at.as_ref()?.0.as_second()).ok()?;
        let out_of_memory = ended.reason.as_deref() == Some("OOMKilled");
        (ended.exit_code != 0).then_some(AbnormalExit {
            time,
            code: ended.exit_code,
            out_of_memory,
        })
    }

    /// Describes how its last finished run ended.
    pub fn exit(&self) -> Option<String> {
        let ended = self.state.terminated.as_ref().or(self.last_state.terminated.as_ref())?;
        let (code, message) = (ended.exit_code, ended.message.as_deref().unwrap_or_default());
        Some(match ended.reason.as_deref() {
            Some("StartError") => format!("could not start: {message}"),
            Some("OOMKilled") => format!("exited with code {code} (out of memory)"),
            _ => format!("exited with code {code}"),
        })
    }
}

impl PodSpec {
    pub fn mounts_claim(&self, name: &str) -> bool {
        let mut claims = self.volumes.iter().flat_map(|volume| &volume.persistent_volume_claim);
        claims.any(|claim| claim.claim_name == name)
    }
}

impl Pod {
    /// The pods with these labels, the oldest first.
    pub async fn all(api: &Api, labels: &str) -> Result<Vec<Self>, Failure> {
        let mut pods = Self::list(api, labels).await?;
        pods.sort_by_cached_key(|pod| (pod.metadata.creation_timestamp, pod.name().to_owned()));
        Ok(pods)
    }

    pub async fn replicas(api: &Api, service: &ServiceName) -> Result<Vec<Self>, Failure> {
        Self::all(api, &names::replica_selector(service)).await
    }

    pub fn replica(&self) -> ReplicaName {
        ReplicaName::observed(self.name())
    }

    /// As on a host, a container other than the app's goes by the replica's name and its own.
    pub fn name_of(&self, container: &ContainerStatus) -> ReplicaName {
        match container.name.as_str() {
            Kubernetes::OWN_CONTAINER => self.replica(),
            other => ReplicaName::observed(format!("{}--{other}", self.name())),
        }
    }

    /// The object that has created it, if that is of this kind.
    pub fn controller(&self, kind: Kind) -> Option<&OwnerReference> {
        self.metadata.owner_references.first().filter(|owner| owner.kind == kind.to_string())
    }

    pub fn is_job(&self) -> bool {
        self.label(names::KIND) == Some(names::JOB)
    }

    pub fn is_pending(&self) -> bool {
        self.status.phase == "Pending"
    }

    /// An evicted pod stays in the list for a long time.
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Failed" | "Succeeded")
    }

    pub fn is_active(&self) -> bool {
        !self.is_terminating() && !self.has_ended()
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name)
    }

    pub fn is_ready(&self) -> bool {
        self.is_active() && self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    /// The scheduler's reason for finding it no node.
    pub fn unschedulable(&self) -> Option<&str> {
        let scheduled = self.condition("PodScheduled")?;
        (scheduled.reason == "Unschedulable").then_some(&scheduled.message)
    }

    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    pub fn container(&self, name: &str) -> Option<&ContainerStatus> {
        self.containers().find(|container| container.name == name)
    }

    /// The first container that is down now, and should not be.
    pub fn crashed_container(&self) -> Option<&ContainerStatus> {
        self.containers().find(|container| {
            let init = self.spec.init_containers.iter().find(|init| init.name == container.name);
            let runs_once = init.map_or(self.is_job(), |init| init.restart_policy != "Always");
            container.exit_code().is_some_and(|code| code != 0 || !runs_once)
                || container.waiting_reason() == "CrashLoopBackOff"
        })
    }

    pub fn restarts(&self) -> u32 {
        self.containers().map(|container| container.restart_count).sum()
    }

    /// The start of the present run of the app's container.
    pub fn started(&self) -> Option<Timestamp> {
        self.container(Kubernetes::OWN_CONTAINER)?.started()
    }

    fn address(&self) -> Option<SocketAddr> {
        let app = self.spec.containers.first()?;
        let probe = &app.readiness_probe;
        let http = probe.http_get.as_ref().map(|http| &http.port);
        let probed = http.or(probe.tcp_socket.as_ref().map(|tcp| &tcp.port));
        let served = app.ports.iter().find(|port| port.name.as_deref() == Some("http"));
        let port = match (served, probed) {
            (Some(served), _) => served.container_port,
            (None, Some(IntOrString::Int(port))) => *port,
            _ => return None,
        };
        Some(SocketAddr::new(self.status.pod_ip.parse().ok()?, port.try_into().ok()?))
    }

    pub fn replica_status(&self, index: u32, is_accessory: bool) -> ReplicaStatus {
        let crashed = self.crashed_container();
        // A pod that has never been ready has been unready since before its container started.
        let unready_since = self.condition("Ready").and_then(|ready| ready.last_transition_time);
        let was_ready = self.started().is_some() && unready_since > self.started();
        let state = match crashed {
            _ if self.is_terminating() => ReplicaState::Draining,
            _ if self.is_ready() => ReplicaState::Ready,
            Some(container) if container.restart_count >= 2 => ReplicaState::CrashLoop,
            Some(_) => ReplicaState::Exited,
            None if was_ready => ReplicaState::Unready,
            None => ReplicaState::Starting,
        };
        let mut waiting = self.containers().map(ContainerStatus::waiting_message);
        let waiting = self.unschedulable().or(waiting.find(|message| !message.is_empty()));
        let detail = crashed.and_then(ContainerStatus::exit).or(waiting.map(str::to_owned));
        ReplicaStatus {
            name: self.replica(),
            revision: if is_accessory { None } else { self.revision() },
            state,
            address: self.address(),
            index,
            restarts: self.restarts(),
            started: self.started(),
            check: None,
            last_exit: (self.containers().filter_map(ContainerStatus::abnormal_exit))
                .max_by_key(|exit| exit.time),
            detail: if self.is_terminating() { None } else { detail },
            node: self.spec.node_name.clone(),
        }
    }
}
