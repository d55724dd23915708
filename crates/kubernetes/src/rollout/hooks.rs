//! Runs `exec` hooks and tasks as Jobs. A Job goes on if the command dies, and a rerun attaches to it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use cutover_backend::{HookEvent, ProgressEvent};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Hook, Kubernetes, Revision, Selector, Step, StepAction, TaskSpec};
use futures_util::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{Api, Kind, Manifest, poll_interval, with_retries, without_timestamp};
use crate::network::aliases::HostAliases;
use crate::pod_monitor::PodMonitor;
use crate::resources::{Condition, ContainerStatus, Job, Pod, Workload};
use crate::service_lock::LockedService;
use crate::state::{PreparedRevision, StoredSecrets};
use crate::{manifest, names};

/// The annotation of a Job that has its step's name.
pub const STEP: &str = "cutover.step";
/// The annotation of a task's Job that tells which revision it ran. All its Jobs have one name.
const RUN: &str = "cutover.run";
const LAST_LINES: usize = 20;

/// The condition that says how a Job has ended.
pub fn ending(job: &Job) -> Option<&Condition> {
    job.status.conditions.iter().find(|condition| {
        condition.status == "True" && matches!(condition.r#type.as_str(), "Complete" | "Failed")
    })
}

fn run_key(PreparedRevision { record, release }: &PreparedRevision) -> String {
    let key = json!([record.revision, release.template.fingerprint(), release.pinned]);
    names::digest(&key.to_string())
}

/// When the task's last run ended, if that was of this revision and succeeded.
pub async fn task_succeeded(
    api: &Api,
    next: &PreparedRevision,
) -> Result<Option<Timestamp>, Failure> {
    if !next.release.is_task() {
        return Ok(None);
    }
    let job = Job::get(api, &names::of_service(&next.release.service)).await?;
    let job = job.filter(|job| job.annotation(RUN) == Some(&run_key(next)));
    let ended = job.as_ref().and_then(ending).filter(|ended| ended.r#type == "Complete");
    Ok(ended.map(|ended| ended.last_transition_time.unwrap_or_default()))
}

/// A task runs as the only step of its own `before_deploy` would.
pub fn step_of_task(task: TaskSpec) -> Step {
    Step {
        name: TaskSpec::STEP.to_owned(),
        action: StepAction::Exec(Vec::new()),
        delegates: Vec::new(),
        timeout: task.timeout,
        retries: task.retries,
        delay: TaskSpec::RETRY_DELAY,
        throttle: None,
        needs_change: false,
        register: None,
        shares_output: false,
        undo: None,
    }
}

/// A step that an earlier command left running locks the service, for all but a rerun of that command.
pub async fn check_none_running(
    locked: &LockedService<'_>,
    next: &Revision,
) -> Result<(), Failure> {
    let jobs = Job::list(locked.api, &names::hook_selector(&locked.service)).await?;
    let running = jobs.iter().find(|job| !job.has_revision(next) && ending(job).is_none());
    running.map_or(Ok(()), |job| Err(still_runs(locked, job)))
}

fn still_runs(locked: &LockedService, job: &Job) -> Failure {
    let step = job.annotation(STEP).unwrap_or_default();
    let message = format!("{} is locked by the step `{step}`, which still runs", locked.service);
    Failure::new(Code::Locked, message)
        .hint(format!("wait for the {job} to end, or end it with `cutover abort`"))
}

/// One step of a hook, for the revision that is being rolled out.
pub struct HookRunner<'a> {
    pub locked: &'a LockedService<'a>,
    pub next: &'a PreparedRevision,
    pub aliases: &'a HostAliases,
    pub hook: Hook,
    pub index: usize,
    pub step: &'a Step,
}

impl HookRunner<'_> {
    pub fn report(&self, news: HookEvent) {
        let (place, step) = (self.locked.source.clone(), self.step.name.clone());
        (self.locked.cluster.sink)(ProgressEvent::Step { place, delegate: None, step, news });
    }

    fn manifest(&self, command: &[String]) -> Manifest {
        let Self { locked, hook, index, step, .. } = self;
        let (PreparedRevision { record, release }, service) = (self.next, &locked.service);
        if release.is_task() {
            let mut job = self.next.manifests(self.aliases).workload();
            let metadata = &mut job.body["metadata"];
            metadata["labels"][names::BASE] = json!(record.base);
            metadata["annotations"] = json!({STEP: step.name, RUN: run_key(self.next)});
            return job;
        }
        let previous = locked.snapshot.workloads.iter().find_map(Workload::revision);
        let vars = [
            ("SERVICE", Some(service.to_string())),
            ("ENVIRONMENT", release.template.environment.as_ref().map(ToString::to_string)),
            ("ACTION", Some(locked.intent.action.to_string())),
            ("REVISION", Some(record.revision.to_string())),
            ("PREVIOUS_REVISION", previous.as_ref().map(ToString::to_string)),
        ];
        let vars = vars.map(|(name, value)| (format!("CUTOVER_{name}"), value.unwrap_or_default()));
        let mut spec = self.next.manifests(self.aliases).job(Some(command), &vars);
        spec["activeDeadlineSeconds"] = step.timeout.as_secs().max(1).into();
        // A restart gives the same spec another name, and must not bring its migration back.
        let fingerprint = release.template.fingerprint();
        let key =
            json!([hook, index, step.name, command, record.base, fingerprint, release.pinned]);
        let name = format!("{}-{}", names::of_service(service), names::digest(&key.to_string()));
        let labels = names::with(names::labels(service), names::BASE, &record.base);
        let labels = names::with(labels, names::REVISION, &record.revision);
        let rest = json!({"metadata": {"annotations": {STEP: step.name}}, "spec": spec});
        manifest::object(Kind::Job, &name, labels, rest)
    }

    /// A Job that has succeeded stays as the record of that, until another revision is live.
    pub async fn run(&self, has_changed: bool) -> Result<(), Failure> {
        let (LockedService { api, service, lock, .. }, step) = (self.locked, self.step);
        let command = match &step.action {
            StepAction::Exec(command) if has_changed || !step.needs_change => command,
            _ => {
                self.report(HookEvent::Skipped);
                return Ok(());
            }
        };
        let (manifest, mut retries) = (self.manifest(command), 0..step.retries);
        loop {
            lock.check().await?;
            let earlier = Job::get(api, manifest.name()).await?;
            if let Some(earlier) = &earlier {
                earlier.check_owner(service)?;
                let is_same = earlier.annotation(RUN).is_none_or(|key| key == run_key(self.next));
                match ending(earlier) {
                    Some(ended)
                        if is_same
                            && self.hook == Hook::BeforeDeploy
                            && ended.r#type == "Complete" =>
                    {
                        self.report(HookEvent::DoneEarlier(
                            ended.last_transition_time.unwrap_or_default(),
                        ));
                        return Ok(());
                    }
                    Some(_) => api.delete(earlier).await?,
                    None if is_same => self.report(HookEvent::Attached),
                    None => return Err(still_runs(self.locked, earlier)),
                }
            }
            let job = match earlier {
                Some(earlier) if ending(&earlier).is_none() => earlier,
                _ => {
                    let Some(created) = api.write(&manifest).await? else {
                        sleep(Duration::from_millis(200)).await;
                        continue;
                    };
                    self.report(HookEvent::Began);
                    created.typed()?
                }
            };
            let last_lines = RefCell::default();
            let Some(why) = self.follow(&job, &last_lines).await? else {
                self.report(HookEvent::Done);
                return Ok(());
            };
            if retries.next().is_none() {
                let message = if self.next.release.is_task() {
                    format!("the task {service} failed: {why}")
                } else {
                    format!("the step `{}` failed: {why}", step.name)
                };
                return Err(Failure::new(Code::StepFailed, message).details(last_lines.take()));
            }
            self.report(HookEvent::Retrying { why });
            sleep(step.delay).await;
        }
    }

    /// Passes on the Job's output until it ends, and gives the reason if it has failed.
    async fn follow(
        &self,
        job: &Job,
        last_lines: &RefCell<VecDeque<String>>,
    ) -> Result<Option<String>, Failure> {
        let (api, began) = (self.locked.api, Instant::now());
        // A step may print the secrets of the revision that runs, or of another member.
        let group = Selector::of_group(&self.locked.service.group);
        let redactor = with_retries(|| StoredSecrets::fetch(api, &group)).await?.redactor;
        let labels = format!("batch.kubernetes.io/controller-uid={}", job.uid());
        let (mut monitor, mut has_read_log) = (PodMonitor::new(api, None, &[]), false);
        loop {
            let live = with_retries(|| Job::get(api, job.name())).await?;
            let pods = with_retries(|| Pod::all(api, &labels)).await?;
            for pod in &pods {
                if let Err(failure) = monitor.check_start(pod, false).await {
                    // It would lock the service until its time is up.
                    api.delete(job).await?;
                    return Err(failure);
                }
                if !pod.is_pending() && !has_read_log {
                    has_read_log = true;
                    let lines =
                        api.log(pod.name(), Kubernetes::OWN_CONTAINER, "follow=true").await?;
                    let lines = lines.for_each(async |line| {
                        let line = redactor.apply(without_timestamp(&line).into());
                        let mut last_lines = last_lines.borrow_mut();
                        if last_lines.len() == LAST_LINES {
                            last_lines.pop_front();
                        }
                        last_lines.push_back(line.clone());
                        self.report(HookEvent::Said(line));
                    });
                    timeout(self.step.timeout, lines).await.ok();
                }
            }
            // Somebody has ended it on purpose, so it is not tried again.
            let Some(live) = live else {
                let message =
                    format!("the step `{}` was aborted, and may be half done", self.step.name);
                return Err(Failure::new(Code::Aborted, message).details(last_lines.take()));
            };
            if let Some(ended) = ending(&live) {
                let exit = pods.iter().flat_map(Pod::containers).find_map(ContainerStatus::exit);
                return Ok((ended.r#type == "Failed").then(|| match ended.reason.as_str() {
                    "DeadlineExceeded" => format!("it did not end within {:?}", self.step.timeout),
                    _ => exit.map_or(ended.message.clone(), |exit| format!("it {exit}")),
                }));
            }
            sleep(poll_interval(began)).await;
        }
    }
}
