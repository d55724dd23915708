//! `abort`: deletes the Jobs of steps and tasks that run, or else that of a scheduled run.

use std::time::Duration;

use cutover_backend::{Aborted, single_service};
use cutover_protocol::agent::{AbortedRun, RunKind};
use cutover_protocol::status::{Action, HistoryEntry};
use cutover_protocol::{Code, Failure, history};
use cutover_spec::{Selector, ServiceName};
use tokio::time::Instant;

use super::status;
use crate::api::{Api, Kind};
use crate::cluster::Cluster;
use crate::names;
use crate::resources::{Job, Pod, Workload};
use crate::rollout::hooks::{STEP, ending};
use crate::service_lock::LockedService;

/// How long a command that waited for the Job has to roll back and release its lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn abort(
    cluster: &Cluster,
    selector: &Selector,
    member: Option<&Selector>,
) -> Result<Aborted, Failure> {
    let api = cluster.api().await?;
    let (mut runs, mut service) = (steps(api, selector).await?, None);
    if runs.is_empty()
        && let Some(member) = member.filter(|member| !member.is_glob())
    {
        let own = single_service(member, status::services(cluster, member).await?)?;
        runs = scheduled_runs(api, &own).await?;
        service = Some(own);
    }
    if runs.is_empty() {
        return Ok(Aborted { service, ..Aborted::default() });
    }
    // All are deleted before any lock is asked for, since one command may wait for several.
    let mut deleted = Vec::new();
    for (job, run) in runs {
        let labels = format!("batch.kubernetes.io/controller-uid={}", job.uid());
        let pods = Pod::all(api, &labels).await?;
        api.delete(&job).await?;
        deleted.push((run, pods));
    }
    for (run, pods) in &deleted {
        record(cluster, run, pods).await.map_err(|cause| {
            let message = format!(
                "{} of {}, which may be half done, but could not confirm and record that",
                run.summary(),
                run.service
            );
            Failure::new(Code::Mixed, message).details([cause.message])
        })?;
    }
    Ok(Aborted::of_runs(cluster.answers(deleted.into_iter().map(|(run, _)| run)).answers))
}

async fn steps(api: &Api, selector: &Selector) -> Result<Vec<(Job, AbortedRun)>, Failure> {
    let mut runs = Vec::new();
    for job in Job::list(api, names::BASE).await? {
        if let Some(service) = job.owner().filter(|owner| selector.matches(owner))
            && ending(&job).is_none()
        {
            let (kind, step) = if job.name() == names::of_service(&service) {
                (RunKind::Task, None)
            } else {
                (RunKind::Step, job.annotation(STEP).map(str::to_owned))
            };
            let run = AbortedRun { service, revision: job.revision(), kind, step };
            runs.push((job, run));
        }
    }
    Ok(runs)
}

async fn scheduled_runs(
    api: &Api,
    service: &ServiceName,
) -> Result<Vec<(Job, AbortedRun)>, Failure> {
    let workloads = Workload::all(api, &names::selector(service)).await?;
    let cron_jobs = workloads.iter().filter(|workload| workload.kind == Kind::CronJob);
    let active = cron_jobs.flat_map(|cron_job| &cron_job.status.active);
    let mut runs = Vec::new();
    for name in active.filter_map(|job| job.name.as_deref()) {
        if let Some(job) = Job::get(api, name).await?.filter(|job| ending(job).is_none()) {
            let (service, kind) = (service.clone(), RunKind::Scheduled);
            runs.push((job, AbortedRun { service, revision: None, kind, step: None }));
        }
    }
    Ok(runs)
}

/// Waits until the run's pods have gone, and adds it to the history, which only the lock's holder may write.
async fn record(cluster: &Cluster, run: &AbortedRun, pods: &[Pod]) -> Result<(), Failure> {
    let began = Instant::now();
    let locked = loop {
        let service = run.service.clone();
        match LockedService::acquire(cluster, service, Action::Abort, "abort", None).await {
            Err(failure) if failure.code == Code::Locked && began.elapsed() < LOCK_TIMEOUT => {}
            result => break result?,
        }
    };
    let recorded = async {
        locked.wait_for_pods_to_go(pods).await?;
        let mut record = locked.snapshot.record.clone();
        let replicas = record.current().map_or(0, |current| current.replicas);
        let entry = HistoryEntry::of_aborted_run(locked.intent.clone(), run, replicas);
        history::mark_interrupted(&mut record.history);
        history::record(&mut record.history, entry);
        locked.lock.check().await?;
        record.save(locked.api, &locked.service).await
    };
    let result = recorded.await;
    locked.lock.release().await;
    result
}
