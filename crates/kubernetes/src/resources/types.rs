//! Declares the `spec` and `status` of each kind of object, other than workloads and events.

use cutover_spec::Labels;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    ContainerPort, ContainerState, HostAlias, HostPathVolumeSource, NodeSystemInfo,
    ObjectReference, PersistentVolumeClaimSpec, PersistentVolumeClaimVolumeSource, Probe,
    ServiceSpec, VolumeMount,
};
use k8s_openapi::api::networking::v1::{IngressSpec, IngressStatus};
use serde::de::IgnoredAny;

use crate::api::{HasKind, Kind, Object, api_types};

pub type Ingress = Object<IngressSpec, IngressStatus>;
pub type Job = Object<IgnoredAny, JobStatus>;
pub type Lease = Object<LeaseSpec>;
pub type Node = Object<IgnoredAny, NodeStatus>;
pub type PersistentVolume = Object<PersistentVolumeSpec>;
pub type PersistentVolumeClaim = Object<PersistentVolumeClaimSpec>;
pub type Pod = Object<PodSpec, PodStatus>;
pub type Service = Object<ServiceSpec>;

macro_rules! has_kind {
    ($($type:ident),*) => {$(
        impl HasKind for $type {
            const KIND: Kind = Kind::$type;
        }
    )*};
}
has_kind!(Ingress, Job, Lease, PersistentVolumeClaim, Pod, Service);

api_types! {
    pub struct Condition {
        pub r#type: String,
        pub status: String,
        pub reason: String,
        pub message: String,
        pub last_transition_time: Option<Timestamp>,
    }

    pub struct JobStatus {
        pub conditions: Vec<Condition>,
    }

    pub struct LeaseSpec {
        pub holder_identity: Option<String>,
        pub renew_time: Option<Timestamp>,
    }

    pub struct NodeStatus {
        pub node_info: NodeSystemInfo,
    }

    pub struct PersistentVolumeSpec {
        pub storage_class_name: String,
        pub claim_ref: Option<ObjectReference>,
    }

    pub struct PodSpec {
        pub containers: Vec<Container>,
        pub init_containers: Vec<Container>,
        pub volumes: Vec<Volume>,
        pub host_aliases: Vec<HostAlias>,
        pub node_name: Option<String>,
        pub node_selector: Labels,
        pub termination_grace_period_seconds: i64,
    }

    pub struct Container {
        pub name: String,
        pub image: String,
        pub restart_policy: String,
        pub ports: Vec<ContainerPort>,
        pub readiness_probe: Probe,
        pub volume_mounts: Vec<VolumeMount>,
    }

    pub struct Volume {
        pub host_path: HostPathVolumeSource,
        pub persistent_volume_claim: Option<PersistentVolumeClaimVolumeSource>,
    }

    pub struct PodStatus {
        pub phase: String,
        pub message: String,
        #[serde(rename = "podIP")]
        pub pod_ip: String,
        pub conditions: Vec<Condition>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub container_statuses: Vec<ContainerStatus>,
    }

    pub struct ContainerStatus {
        pub name: String,
        pub ready: bool,
        pub restart_count: u32,
        #[serde(rename = "imageID")]
        pub image_id: String,
        /// Starts with the runtime's name, and changes with each run.
        #[serde(rename = "containerID")]
        pub container_id: Option<String>,
        pub state: ContainerState,
        pub last_state: ContainerState,
    }
}
