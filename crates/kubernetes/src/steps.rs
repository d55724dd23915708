//! `exec` steps, as Jobs. One goes on if the command dies, and a rerun attaches to it.

use std::time::Duration;

use cutover_backend::{HookEvent, ProgressEvent};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Hook, Kubernetes, Selector, Service, Step, StepAction};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::api::{Kind, Object};
use crate::change::{Change, Pick, Staged};
use crate::faults::Watcher;
use crate::follow::{patiently, pause};
use crate::logs::Masks;
use crate::pods::{Pod, text, time};
use crate::{manifest, names};

/// The annotation of a Job that has its step's name.
const STEP: &str = "cutover.step";

/// The condition that says how a Job has ended.
fn ending(job: &Value) -> Option<&Value> {
    let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
    conditions
        .find(|it| it["status"] == "True" && ["Complete", "Failed"].contains(&text(&it["type"])))
}

impl Change<'_> {
    /// A step that an earlier command left running holds the lock for all but a rerun.
    pub async fn check_steps(&self, pick: &Pick) -> Result<(), Failure> {
        let jobs = self
            .api
            .list(Kind::Job, &format!("{},{}", names::selector(&self.service), names::BASE))
            .await?;
        let is_other = |job: &&Value| names::revision(job).as_ref() != Some(&pick.record.revision);
        let Some(job) = jobs.iter().filter(is_other).find(|job| ending(job).is_none()) else {
            return Ok(());
        };
        let step = text(&job["metadata"]["annotations"][STEP]);
        Err(Failure::new(
            Code::Locked,
            format!("{} is locked by the step `{step}`, which still runs", self.service),
        )
        .hint(format!("wait for the Job {} to end, or delete it", names::name(job))))
    }

    pub async fn run_steps(&self, file: Option<&Service>, hook: Hook) -> Result<(), Failure> {
        let Some((staged, file)) = self.staged.as_ref().zip(file) else { return Ok(()) };
        let is_of_batch = matches!(hook, Hook::BeforeBatch | Hook::AfterBatch);
        let is_owed = hook == Hook::AfterDeploy && self.found.ledger.is_unfinished;
        for (at, step) in file.strategy.steps.at(hook).iter().enumerate() {
            let tell = |news| {
                let (place, step) = (self.place(), step.name.clone());
                (self.cluster.sink)(ProgressEvent::Step { place, delegate: None, step, news });
            };
            match self.job(staged, hook, at, step) {
                Some(job)
                    if staged.has_changed || is_owed || !(step.needs_change || is_of_batch) =>
                {
                    self.run_step(&job, step, hook == Hook::BeforeDeploy, &tell).await?;
                }
                _ => tell(HookEvent::Skipped),
            }
        }
        Ok(())
    }

    /// Those after the commit.
    pub async fn run_last_steps(&self, file: Option<&Service>) -> Result<(), Failure> {
        self.run_steps(file, Hook::AfterDeploy).await.map_err(|cause| {
            Failure::new(
                Code::LateStepFailed,
                format!("{} is live, but a later step failed: {cause}", self.service),
            )
            .hint("running the command again tries the step again")
        })
    }

    fn job(
        &self,
        Staged { pick, aliases, .. }: &Staged,
        hook: Hook,
        at: usize,
        step: &Step,
    ) -> Option<Object> {
        let StepAction::Exec(command) = &step.action else { return None };
        let (Pick { record, release }, service) = (pick, &self.service);
        let previous = self.found.workloads.iter().find_map(|it| it.revision());
        let vars = [
            ("SERVICE", Some(service.to_string())),
            ("ENVIRONMENT", release.template.environment.as_ref().map(ToString::to_string)),
            ("ACTION", Some(self.intent.action.to_string())),
            ("REVISION", Some(record.revision.to_string())),
            ("PREVIOUS_REVISION", previous.map(|it| it.to_string())),
        ];
        let vars = vars.map(|(name, value)| (format!("CUTOVER_{name}"), value.unwrap_or_default()));
        let mut spec = pick.shape(aliases).job(Some(command), &vars);
        spec["activeDeadlineSeconds"] = step.timeout.as_secs().max(1).into();
        // A restart gives the same spec another name, and must not bring its migration back.
        let identity = json!([
            hook,
            at,
            step.name,
            command,
            record.base,
            release.template.fingerprint(),
            release.pinned
        ]);
        let name =
            format!("{}-{}", names::of_service(service), names::digest(&identity.to_string()));
        let labels = names::with(names::labels(service), names::BASE, &record.base);
        let labels = names::with(labels, names::REVISION, &record.revision);
        let rest = json!({"metadata": {"annotations": {STEP: step.name}}, "spec": spec});
        Some(manifest::object(Kind::Job, &name, labels, rest))
    }

    /// A Job that has succeeded stays as the record of that, until another revision is live.
    async fn run_step(
        &self,
        job: &Object,
        step: &Step,
        is_once: bool,
        tell: &dyn Fn(HookEvent),
    ) -> Result<(), Failure> {
        let mut tries = 0..step.retries;
        loop {
            self.lease.check().await?;
            let earlier = self.api.get(Kind::Job, job.name()).await?;
            earlier
                .iter()
                .try_for_each(|it| manifest::check_owner(Kind::Job, it, &self.service))?;
            let running = match earlier.as_ref().map(|it| (it, ending(it))) {
                Some((_, Some(ended))) if is_once && ended["type"] == "Complete" => {
                    tell(HookEvent::DoneEarlier(
                        time(&ended["lastTransitionTime"]).unwrap_or_default(),
                    ));
                    return Ok(());
                }
                Some((earlier, None)) => {
                    tell(HookEvent::Attached);
                    earlier.clone()
                }
                _ => {
                    if let Some(earlier) = &earlier {
                        self.api.delete(Kind::Job, earlier).await?;
                    }
                    let Some(created) = self.api.write(job).await? else {
                        sleep(Duration::from_millis(200)).await;
                        continue;
                    };
                    tell(HookEvent::Began);
                    created
                }
            };
            // A step may print the secrets of the revision that runs, or of another member.
            let group = Selector::of_group(&self.service.group);
            let Masks { redactor, .. } = patiently(|| Masks::fetch(self.api, &group)).await?;
            let Some(why) = self
                .attend(&running, step, &|line| tell(HookEvent::Said(redactor.apply(line))))
                .await?
            else {
                tell(HookEvent::Done);
                return Ok(());
            };
            if tries.next().is_none() {
                return Err(Failure::new(
                    Code::StepFailed,
                    format!("the step `{}` failed: {why}", step.name),
                ));
            }
            tell(HookEvent::Retrying { why });
            sleep(step.delay).await;
        }
    }

    /// Passes on its output until it ends, and says why if it has failed.
    async fn attend(
        &self,
        job: &Value,
        step: &Step,
        say: &dyn Fn(String),
    ) -> Result<Option<String>, Failure> {
        let (api, began) = (self.api, Instant::now());
        let labels =
            format!("batch.kubernetes.io/controller-uid={}", text(&job["metadata"]["uid"]));
        let (mut watcher, mut has_read) = (Watcher::new(api, None, &[]), false);
        loop {
            let now = patiently(|| api.get(Kind::Job, names::name(job))).await?;
            let pods = patiently(|| Pod::all(api, &labels)).await?;
            for pod in &pods {
                if let Err(failure) = watcher.check_start(pod, false).await {
                    // It would hold the lock until its time is up.
                    api.delete(Kind::Job, job).await?;
                    return Err(failure);
                }
                if pod.phase() != "Pending" && !std::mem::replace(&mut has_read, true) {
                    let lines =
                        api.log(pod.name(), Kubernetes::OWN_CONTAINER, "follow=true").await?;
                    let lines = lines.for_each(async |line| {
                        say(line.split_once(' ').map_or("", |it| it.1).to_owned())
                    });
                    tokio::time::timeout(step.timeout, lines).await.ok();
                }
            }
            let Some(now) = now else { return Ok(Some("its Job was deleted".to_owned())) };
            if let Some(ended) = ending(&now) {
                let exit = pods.iter().flat_map(Pod::containers).find_map(|it| it.exit());
                return Ok((ended["type"] == "Failed").then(|| match text(&ended["reason"]) {
                    "DeadlineExceeded" => format!("it did not end within {:?}", step.timeout),
                    _ => exit.map_or_else(
                        || text(&ended["message"]).to_owned(),
                        |exit| format!("it {exit}"),
                    ),
                }));
            }
            sleep(pause(began)).await;
        }
    }
}
