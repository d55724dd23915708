//! Deleting a service. Its claims go only when that is asked for.

use std::time::Duration;

use cutover_protocol::{Code, Failure, Progress};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::api::Kind;
use crate::change::Change;
use crate::claims::named_by;
use crate::follow::{patiently, pause};
use crate::ledger::Ledger;
use crate::pods::Pod;
use crate::workload::Workload;
use crate::{names, objects};

/// Beyond the time that its pods have to stop.
const PATIENCE: Duration = Duration::from_secs(60);

impl Change<'_> {
    /// Says whether anything of it ran.
    pub async fn delete(&self, volumes: bool) -> Result<bool, Failure> {
        let was_present = self.found.ledger.current().is_some() || !self.found.workloads.is_empty();
        if !volumes {
            self.check_data_in_pod(None).await?;
        }
        self.lease.check().await?;
        self.remove(volumes).await.map_err(|cause| match cause.code {
            Code::ClusterDenied | Code::VolumeMismatch => cause,
            _ => Failure::new(
                Code::Mixed,
                format!("something of {} may be left: {cause}", self.service),
            )
            .hint("running the command again finishes it"),
        })?;
        if was_present {
            self.tell(Progress::Deleted);
        }
        Ok(was_present)
    }

    async fn remove(&self, volumes: bool) -> Result<(), Failure> {
        let (api, labels) = (self.api, &names::selector(&self.service));
        objects::settle(api, &self.service, None).await?;
        objects::prune(api, &self.service, &Ledger::default(), None).await?;
        let pods = Pod::all(api, labels).await?;
        // No workload owns one that an interrupted command made for a pull.
        for pod in
            pods.iter().filter(|it| it.0["metadata"]["ownerReferences"].is_null() && it.is_job())
        {
            api.delete(Kind::Pod, &pod.0).await?;
        }
        self.await_no_pods(&pods).await?;
        if volumes {
            self.remove_claims().await?;
        }
        match api.get(Kind::ConfigMap, &names::of_records(&self.service)).await? {
            Some(ledger) => api.delete(Kind::ConfigMap, &ledger).await,
            None => Ok(()),
        }
    }

    async fn remove_claims(&self) -> Result<(), Failure> {
        let claims =
            self.api.list(Kind::PersistentVolumeClaim, &names::selector(&self.service)).await?;
        // One that is marked for deletion would go with the last pod that has it.
        let (pods, workloads) =
            tokio::try_join!(Pod::all(self.api, ""), Workload::all(self.api, ""))?;
        let pods = pods.iter().filter(|it| !it.has_ended()).map(|it| (Kind::Pod, it.name(), &it.0));
        for (kind, name, pod) in
            pods.chain(workloads.iter().map(|it| (it.kind, it.name(), it.pod())))
        {
            let is_own = |claim: &&str| claims.iter().any(|own| names::name(own) == *claim);
            if let Some(claim) = named_by(pod).find(is_own) {
                let message = format!(
                    "{} is deleted, but its claims stay: the {kind} {name} still has {claim}",
                    self.service
                );
                return Err(Failure::new(Code::VolumeMismatch, message).hint(
                    "to remove that data too, delete what uses it, and run the command again",
                ));
            }
        }
        for claim in &claims {
            self.api.delete(Kind::PersistentVolumeClaim, claim).await?;
        }
        self.await_gone(Kind::PersistentVolumeClaim, &claims, PATIENCE).await?;
        self.tell(Progress::VolumesRemoved {
            volumes: claims.iter().map(|it| names::name(it).to_owned()).collect(),
        });
        Ok(())
    }

    /// Waits until each of these has gone.
    pub async fn await_no_pods(&self, pods: &[Pod]) -> Result<(), Failure> {
        let graces =
            pods.iter().filter_map(|it| it.0["spec"]["terminationGracePeriodSeconds"].as_u64());
        let patience = PATIENCE + Duration::from_secs(graces.max().unwrap_or(0));
        let pods: Vec<_> = pods.iter().map(|pod| pod.0.clone()).collect();
        self.await_gone(Kind::Pod, &pods, patience).await
    }

    async fn await_gone(
        &self,
        kind: Kind,
        objects: &[Value],
        patience: Duration,
    ) -> Result<(), Failure> {
        let (labels, began) = (names::selector(&self.service), Instant::now());
        loop {
            let mut left = patiently(|| self.api.list(kind, &labels)).await?;
            left.retain(|now| {
                objects.iter().any(|it| it["metadata"]["uid"] == now["metadata"]["uid"])
            });
            match left.first() {
                None => return Ok(()),
                Some(it) if began.elapsed() > patience => {
                    let message =
                        format!("the {kind} {} has not gone within {patience:?}", names::name(it));
                    return Err(Failure::new(Code::ClusterRefused, message));
                }
                Some(_) => sleep(pause(began)).await,
            }
        }
    }
}
