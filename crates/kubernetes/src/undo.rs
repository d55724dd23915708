//! Going back from a change that has failed.

use cutover_plan::revision::RevisionStatus;
use cutover_protocol::report::Outcome;
use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::{Revision, ServiceName};

use crate::aliases::Aliases;
use crate::api::{Kind, Object};
use crate::change::{Change, Pick, Staged};
use crate::follow::{Aim, Follower, patiently};
use crate::pods::Pod;
use crate::workload::Workload;
use crate::{names, objects};

impl Change<'_> {
    /// Returns to what ran before. It fails only where that is not known to run again.
    pub async fn undo(&mut self, cause: &Failure) -> Result<(), Failure> {
        let Some(staged) = &self.staged else { return Ok(()) };
        let failed = staged.pick.record.revision.clone();
        let current = self.found.ledger.current().map(|it| it.revision.clone());
        let back = async {
            self.lease.check().await?;
            match current.as_ref().and_then(|it| self.found.stored(it)) {
                Some(before) => self.return_to(&before, staged).await,
                None => self.restore(staged).await,
            }
        };
        let back = back.await;
        if back.is_ok() {
            // This one's Secret stays until the next change, to mask what its pods have said.
            let running: Vec<_> = self
                .found
                .workloads
                .iter()
                .filter_map(Workload::revision)
                .chain([failed])
                .collect();
            self.found.ledger.records.retain(|it| {
                it.standing != RevisionStatus::Abandoned || running.contains(&it.revision)
            });
            let is_deployed = current.is_some() || !self.found.workloads.is_empty();
            self.tell(Progress::WentBack {
                revision: current.filter(|_| !self.service.is_accessory()),
                is_deployed,
            });
        }
        // The history is no reason to hide the cause.
        self.note(Outcome::Failed, Some(cause.message.clone())).await.ok();
        self.staged = None;
        back
    }

    async fn return_to(&self, before: &Pick, staged: &Staged) -> Result<(), Failure> {
        let failed = &staged.pick.record.revision;
        let (api, kind, revision) = (self.api, before.release.kind(), &before.record.revision);
        let earlier =
            self.found.workload(kind).filter(|it| it.revision().as_ref() == Some(revision));
        let aliases = match earlier {
            Some(earlier) => Aliases::of_workload(earlier),
            None => Aliases::of_group(api, &self.service.group).await?,
        };
        let shape = before.shape(&aliases);
        patiently(|| objects::supply(api, &shape)).await?;
        let mut workload = self.workload(&shape);
        let mut half_rolled = None;
        if failed != revision && (before.release.stops_first() || staged.pick.release.stops_first())
        {
            half_rolled = self.stop_failed(staged, kind).await?;
        }
        // The old strategy would start a pod beside each failed one, so it returns only afterwards.
        let half_rolled = half_rolled.filter(|_| !before.release.stops_first());
        if let Some(live) = &half_rolled {
            let key = if kind == Kind::DaemonSet { "updateStrategy" } else { "strategy" };
            workload.body["spec"][key] = live.body["spec"][key].clone();
        }
        let applied = Workload { kind, body: patiently(|| api.apply(&workload)).await? };
        // With its ReplicaSet gone, a Deployment would not wait for the failed pod to end.
        if failed != revision && applied.body["spec"]["strategy"]["type"] != "Recreate" {
            self.clear_away(failed).await?;
        }
        let live = self
            .found
            .pods
            .iter()
            .filter(|it| it.is_ready() && it.revision().as_ref() == Some(revision));
        let aim = Aim::AsBefore { live: live.count() as u32 };
        Follower::new(api, (&before.release, revision), &applied, (None, &[]))
            .reach(aim, drop)
            .await?;
        if half_rolled.is_some() {
            let workload = self.workload(&shape);
            patiently(|| api.apply(&workload)).await?;
        }
        objects::settle(api, &self.service, Some(&shape)).await.map(drop)
    }

    /// Ends the pods of the failed revision, and waits until they have gone. A workload that still has
    /// old pods is given back as it is, since to stop it would end those too.
    async fn stop_failed(
        &self,
        staged: &Staged,
        old_kind: Kind,
    ) -> Result<Option<Workload>, Failure> {
        let (api, labels) = (self.api, &names::selector(&self.service));
        let (failed, kind) = (&staged.pick.record.revision, staged.pick.release.kind());
        let workloads = patiently(|| Workload::all(api, labels)).await?;
        let is_applied = |workload: &Workload| {
            workload.kind == kind && workload.revision().as_ref() == Some(failed)
        };
        let Some(live) = workloads.into_iter().find(is_applied) else { return Ok(None) };
        let is_failed = |pod: &Pod| pod.revision().as_ref() == Some(failed);
        if kind != old_kind {
            patiently(|| api.delete(kind, &live.body)).await?;
        } else if matches!(kind, Kind::StatefulSet | Kind::CronJob) {
            // Their controllers never run two pods at once.
            return Ok(None);
        } else {
            let pods = patiently(|| Pod::replicas(api, &self.service)).await?;
            if pods.iter().any(|pod| pod.is_staying() && !is_failed(pod)) {
                return Ok(Some(live));
            }
            let mut shape = staged.pick.shape(&staged.aliases);
            shape.is_stopped = true;
            let stopped = shape.workload();
            patiently(|| api.apply(&stopped)).await?;
        }
        let must_go = |pod: &Pod| {
            if pod.is_job() { kind == Kind::CronJob } else { is_failed(pod) || pod.is_leaving() }
        };
        // A controller may create another pod before it sees the change.
        loop {
            let mut pods = patiently(|| Pod::all(api, labels)).await?;
            pods.retain(|pod| must_go(pod) && !pod.has_ended());
            if pods.is_empty() {
                return Ok(None);
            }
            self.await_no_pods(&pods).await?;
        }
    }

    /// A controller may keep pods that never got ready, where the old ones are not ready either.
    async fn clear_away(&self, failed: &Revision) -> Result<(), Failure> {
        let labels = format!(
            "{},{}={failed},{}!={}",
            names::selector(&self.service),
            names::REVISION,
            names::KIND,
            names::JOB
        );
        let pods = Pod::all(self.api, &labels).await?;
        if pods.iter().any(Pod::is_ready) {
            return Ok(());
        }
        for set in self.api.list(Kind::ReplicaSet, &labels).await? {
            self.api.delete(Kind::ReplicaSet, &set).await?;
        }
        for pod in &pods {
            self.api.delete(Kind::Pod, &pod.0).await?;
        }
        Ok(())
    }

    /// With no release to return to, puts back the workloads that were found. They may well serve:
    /// rendered manifests made them, or a first deploy that was killed.
    async fn restore(&self, staged: &Staged) -> Result<(), Failure> {
        let Pick { record, release } = &staged.pick;
        let Some(old) = self.found.workload(release.kind()).or(self.found.workloads.first()) else {
            return objects::settle(self.api, &self.service, None).await.map(drop);
        };
        let stops_first =
            release.stops_first() || old.body["spec"]["strategy"]["type"] == "Recreate";
        if stops_first && old.revision().as_ref() != Some(&record.revision) {
            self.stop_failed(staged, old.kind).await?;
        }
        for Workload { kind, body } in &self.found.workloads {
            let mut object = Object { kind: *kind, body: body.clone() };
            (object.body["apiVersion"], object.body["kind"]) =
                (kind.api_version().into(), kind.to_string().into());
            // Its controller writes to it too.
            loop {
                let now =
                    patiently(|| self.api.get(*kind, names::name(body))).await?.unwrap_or_default();
                for key in ["resourceVersion", "uid"] {
                    object.body["metadata"][key] = now["metadata"][key].clone();
                }
                if now["spec"] == body["spec"] || self.api.write(&object).await?.is_some() {
                    break;
                }
            }
        }
        for made in Workload::all(self.api, &names::selector(&self.service)).await? {
            if self.found.workload(made.kind).is_none() {
                self.api.delete(made.kind, &made.body).await?;
            }
        }
        Ok(())
    }
}

pub fn unless_undone(
    cause: Failure,
    service: &ServiceName,
    undone: Result<(), Failure>,
) -> Failure {
    let Err(trouble) = undone else { return cause };
    Failure::new(Code::Mixed, format!("{cause}; it is not known what runs of {service}"))
        .details(cause.details.into_iter().chain([format!("going back failed: {trouble}")]))
        .hint("`cutover status` shows what runs; a deploy or `cutover rollback` settles it")
}
