//! Reads a Deployment, DaemonSet, StatefulSet or CronJob into one type.

use cutover_protocol::Failure;
use futures_util::future::try_join_all;
use k8s_openapi::api::apps::v1::DeploymentStrategy;
use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::Value;

use super::types::{Condition, PodSpec};
use crate::api::{Api, Kind, Object, api_types};
use crate::names;

pub type Workload = Object<WorkloadSpec, WorkloadStatus>;

api_types! {
    pub struct WorkloadSpec {
        replicas: Option<u32>,
        strategy: DeploymentStrategy,
        template: PodTemplate,
        // These are a CronJob's.
        pub schedule: String,
        pub time_zone: String,
        suspend: bool,
        job_template: Option<JobTemplate>,
    }

    struct PodTemplate {
        spec: PodSpec,
    }

    struct JobTemplate {
        spec: Box<WorkloadSpec>,
    }

    pub struct WorkloadStatus {
        observed_generation: u64,
        conditions: Vec<Condition>,
        // A DaemonSet has other names for its counts.
        #[serde(alias = "currentNumberScheduled")]
        replicas: u32,
        #[serde(alias = "updatedNumberScheduled")]
        updated_replicas: u32,
        #[serde(alias = "numberAvailable")]
        available_replicas: u32,
        desired_number_scheduled: u32,
        /// The Jobs of a CronJob that are running.
        pub active: Vec<ObjectReference>,
    }
}

/// A workload's pods, as its controller last counted them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    pub wanted: u32,
    /// Without those that are terminating.
    pub all: u32,
    pub updated: u32,
    /// Ready, and for long enough.
    pub available: u32,
}

impl Workload {
    /// The workloads of any kind with these labels.
    pub async fn all(api: &Api, labels: &str) -> Result<Vec<Self>, Failure> {
        let lists = try_join_all(Kind::WORKLOADS.map(|kind| api.list(kind, labels))).await?;
        lists.into_iter().flatten().map(Object::typed).collect()
    }

    pub fn pod(&self) -> &PodSpec {
        &self.spec.job_template.as_ref().map_or(&self.spec, |job| &job.spec).template.spec
    }

    /// The whole pod template, for comparing and copying it.
    pub fn pod_json(&self) -> &Value {
        match self.kind {
            Kind::CronJob => &self.json["spec"]["jobTemplate"]["spec"]["template"],
            _ => &self.json["spec"]["template"],
        }
    }

    /// Whether it has been told to run nothing.
    pub fn is_stopped(&self) -> bool {
        self.spec.replicas == Some(0)
            || self.spec.suspend
            || self.pod().node_selector.contains_key(names::STOPPED)
    }

    /// Whether it is a Deployment that ends its old pods before it starts new ones.
    pub fn recreates(&self) -> bool {
        self.spec.strategy.type_.as_deref() == Some("Recreate")
    }

    /// Whether its status is that of its latest spec.
    pub fn is_observed(&self) -> bool {
        self.kind == Kind::CronJob || self.status.observed_generation >= self.metadata.generation
    }

    pub fn counts(&self) -> Counts {
        Counts {
            wanted: self.spec.replicas.unwrap_or(self.status.desired_number_scheduled),
            all: self.status.replicas,
            updated: self.status.updated_replicas,
            available: self.status.available_replicas,
        }
    }

    /// Why its pods cannot be created, as for a quota or an admission rule.
    pub fn creation_error(&self) -> Option<&str> {
        let is_failure = |condition: &&Condition| {
            condition.r#type == "ReplicaFailure" && condition.status == "True"
        };
        Some(&self.status.conditions.iter().find(is_failure)?.message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_daemon_set_has_the_same_counts_under_other_names() {
        let deployment = json!({
            "spec": {"replicas": 4},
            "status": {"replicas": 3, "updatedReplicas": 2, "availableReplicas": 1},
        });
        let daemon_set = json!({"status": {
            "desiredNumberScheduled": 4, "currentNumberScheduled": 3,
            "updatedNumberScheduled": 2, "numberAvailable": 1,
        }});
        for (kind, json) in [(Kind::Deployment, deployment), (Kind::DaemonSet, daemon_set)] {
            let counts = Workload::read(kind, json).unwrap().counts();
            assert_eq!(counts, Counts { wanted: 4, all: 3, updated: 2, available: 1 }, "{kind}");
        }
    }

    #[test]
    fn a_cron_jobs_pod_is_that_of_its_job() {
        let pod = json!({"metadata": {"creationTimestamp": null}, "spec": {
            "containers": [{"name": "app", "image": "report:1"}],
            "volumes": [{"name": "a", "emptyDir": {}}, {"persistentVolumeClaim": {"claimName": "data"}}],
        }});
        let json = json!({"spec": {"suspend": true, "jobTemplate": {"spec": {"template": pod}}}});
        let workload = Workload::read(Kind::CronJob, json).unwrap();
        assert_eq!(*workload.pod_json(), pod);
        assert_eq!(workload.pod().containers[0].image, "report:1");
        assert!(workload.pod().mounts_claim("data") && workload.is_stopped());
    }
}
