//! A Deployment, DaemonSet, StatefulSet or CronJob, as the cluster reports it.

use cutover_protocol::Failure;
use cutover_spec::Revision;
use futures_util::future::try_join_all;
use serde_json::Value;

use crate::api::{Api, Kind};
use crate::{manifest, names};

#[derive(Debug, Clone)]
pub struct Workload {
    pub kind: Kind,
    pub body: Value,
}

/// Its pods, as its controller last counted them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    pub wanted: u32,
    /// Without those that are leaving.
    pub all: u32,
    pub updated: u32,
    /// Ready, and for long enough.
    pub available: u32,
}

fn count(value: &Value) -> u32 {
    value.as_u64().and_then(|it| it.try_into().ok()).unwrap_or(0)
}

impl Workload {
    /// Those with these labels.
    pub async fn all(api: &Api, labels: &str) -> Result<Vec<Self>, Failure> {
        let kinds = [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet, Kind::CronJob];
        let of_kind = async |kind| {
            let bodies = api.list(kind, labels).await?;
            Ok::<Vec<_>, Failure>(bodies.into_iter().map(|body| Self { kind, body }).collect())
        };
        Ok(try_join_all(kinds.map(of_kind)).await?.concat())
    }

    pub fn name(&self) -> &str {
        names::name(&self.body)
    }

    pub fn revision(&self) -> Option<Revision> {
        names::revision(&self.body)
    }

    pub fn pod(&self) -> &Value {
        match self.kind {
            Kind::CronJob => &self.body["spec"]["jobTemplate"]["spec"]["template"],
            _ => &self.body["spec"]["template"],
        }
    }

    /// Whether it has been told to run nothing.
    pub fn is_halted(&self) -> bool {
        let spec = &self.body["spec"];
        spec["replicas"] == 0
            || spec["suspend"] == true
            || !self.pod()["spec"]["nodeSelector"][manifest::STOPPED].is_null()
    }

    /// Whether its status is that of its latest spec.
    pub fn is_observed(&self) -> bool {
        let observed = self.body["status"]["observedGeneration"].as_u64();
        self.kind == Kind::CronJob || observed >= self.body["metadata"]["generation"].as_u64()
    }

    pub fn counts(&self) -> Counts {
        let status = &self.body["status"];
        let (wanted, [all, updated, available]) = match self.kind {
            Kind::DaemonSet => (
                &status["desiredNumberScheduled"],
                ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"],
            ),
            _ => (
                &self.body["spec"]["replicas"],
                ["replicas", "updatedReplicas", "availableReplicas"],
            ),
        };
        let of = |key| count(&status[key]);
        Counts {
            wanted: count(wanted),
            all: of(all),
            updated: of(updated),
            available: of(available),
        }
    }

    /// Why its pods cannot be created, as for a quota or a rule of admission.
    pub fn refusal(&self) -> Option<&str> {
        let mut conditions = self.body["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")?["message"]
            .as_str()
    }
}
