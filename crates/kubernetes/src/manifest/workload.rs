//! The Deployment, DaemonSet, StatefulSet or CronJob, and its disruption budget.

use cutover_spec::{Amount, WorkloadKind};
use serde_json::{Value, json};

use super::{Shape, object, seconds};
use crate::api::{Kind, Object};
use crate::names;

/// A label that no node has. A DaemonSet has no count to set to 0.
pub const STOPPED: &str = "cutover.stopped";

fn amount(amount: Amount) -> Value {
    match amount {
        Amount::Count(count) => count.min(i32::MAX as u32).into(),
        Amount::Percent(_) => amount.to_string().into(),
    }
}

impl Shape<'_> {
    pub fn workload(&self) -> Object {
        let (release, kind) = (self.release, self.release.kind());
        let (service, template) = (&release.service, &release.template);
        let spec = match &template.kind {
            WorkloadKind::Scheduled(schedule) => json!({
                "schedule": schedule.for_kubernetes(),
                "timeZone": schedule.timezone,
                "concurrencyPolicy": "Forbid",
                // A time that was missed, as while it was stopped, is not made up for.
                "startingDeadlineSeconds": 60,
                "suspend": self.is_stopped,
                "successfulJobsHistoryLimit": 1,
                "jobTemplate": {"spec": self.job(None, &[])},
            }),
            _ => self.replicated(kind),
        };
        let mut labels = template.labels.clone();
        labels.extend(self.revision_labels());
        object(kind, &names::of_service(service), labels, json!({"spec": spec}))
    }

    fn replicated(&self, kind: Kind) -> Value {
        let (service, template) = (&self.release.service, &self.release.template);
        let (settings, policy) = (&self.release.settings, &self.release.settings.policy);
        let mut spec = json!({
            "selector": {"matchLabels": names::replica_labels(service)},
            "minReadySeconds": Some(seconds(template.proving_time())).filter(|it| *it > 0),
            "revisionHistoryLimit": settings.keep,
            "template": self.replica(),
        });
        let rolling = |surge, unavailable| {
            let budgets = json!({"maxSurge": amount(surge), "maxUnavailable": amount(unavailable)});
            json!({"type": "RollingUpdate", "rollingUpdate": budgets})
        };
        let (none, stops_first) = (Amount::Count(0), self.release.stops_first());
        if kind == Kind::DaemonSet {
            let width = match settings.width {
                _ if policy.recreates => Amount::Percent(100),
                Amount::Percent(percent) => Amount::Percent(percent.min(100)),
                count => count,
            };
            spec["updateStrategy"] = match stops_first || policy.max_surge.is_zero() {
                true => rolling(none, width),
                false => rolling(width, none),
            };
            spec["template"]["spec"]["nodeSelector"] =
                json!(self.is_stopped.then(|| json!({STOPPED: "true"})));
            return spec;
        }
        spec["replicas"] = if self.is_stopped { 0 } else { self.replicas }.into();
        if kind == Kind::StatefulSet {
            spec["serviceName"] = names::of_service(service).into();
            // Otherwise a pod that never gets ready is never replaced either.
            spec["podManagementPolicy"] = "Parallel".into();
            return spec;
        }
        spec["strategy"] = match stops_first {
            true => json!({"type": "Recreate"}),
            false => rolling(policy.max_surge, policy.max_unavailable),
        };
        // Old pods must not count, or the new ones would end up uneven.
        let own = names::with(names::replica_labels(service), names::REVISION, self.revision);
        spec["template"]["spec"]["topologySpreadConstraints"] = json!([{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": own},
        }]);
        spec
    }

    /// It always lets one go, or no node could ever be drained.
    pub fn disruption_budget(&self) -> Option<Object> {
        let (service, policy) = (&self.release.service, &self.release.settings.policy);
        let most = Some(policy.max_unavailable)
            .filter(|it| !it.is_zero() && !policy.recreates)
            .unwrap_or(Amount::Count(1));
        let spec = json!({"spec": {
            "selector": {"matchLabels": names::replica_labels(service)},
            "maxUnavailable": amount(most),
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }});
        (self.release.kind() == Kind::Deployment).then(|| {
            object(
                Kind::PodDisruptionBudget,
                &names::of_service(service),
                names::labels(service),
                spec,
            )
        })
    }
}
