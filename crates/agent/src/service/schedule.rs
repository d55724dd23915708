//! Running a scheduled service's job. The job has one fixed name, so two can never overlap, whichever
//! agent started them. It stays, with its log, until the next one starts.

use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_runtime::{Exit, InstanceState, Launch, LaunchKind, LogSpan};
use cutover_spec::{ReplicaName, Revision, Schedule, StopSpec, WorkloadKind};
use futures_util::StreamExt;
use jiff::Timestamp;

use super::Service;
use super::picture::{Custody, Picture};
use crate::telemetry::events::EventKind;

/// The longest sleep, since the host's clock may be set meanwhile.
const LONGEST_REST: Duration = Duration::from_secs(30);
const STARTED: &str = "started";

pub struct Job {
    pub started: Timestamp,
    pub revision: Option<Revision>,
    /// None while it runs.
    pub exit: Option<Exit>,
}

impl Job {
    pub fn has_failed(&self) -> bool {
        self.exit.is_some_and(|exit| exit.code != Some(0))
    }

    pub fn describe(&self) -> String {
        self.exit
            .map_or_else(|| format!("running since {:.0}", self.started), |exit| exit.to_string())
    }
}

impl Picture {
    pub fn has_running_job(&self) -> bool {
        self.is_job_starting || self.job.as_ref().is_some_and(|job| job.exit.is_none())
    }

    /// The schedule, if it is this host's to keep.
    pub fn schedule(&self) -> Option<&Schedule> {
        match self
            .ledger
            .current()
            .filter(|it| self.ledger.settings.is_lead && !it.is_stopped)
            .map(|it| &it.template.kind)
        {
            Some(WorkloadKind::Scheduled(schedule)) => Some(schedule),
            _ => None,
        }
    }
}

impl Service {
    pub(super) fn job_name(&self) -> ReplicaName {
        ReplicaName::observed(format!("{}.scheduled.job", self.name))
    }

    /// A time that passes while the agent is down is not made up for.
    pub(super) async fn keep_schedule(self: Arc<Self>) {
        let mut passes = self.passes.subscribe();
        let (exists, runs) = {
            let picture = self.look();
            (picture.job.is_some(), picture.has_running_job())
        };
        let mut is_running = runs || (exists && self.job_was_running());
        let mut due: Option<(Schedule, Timestamp)> = None;
        loop {
            if is_running && let Some(exit) = self.exit_of(&self.job_name()).await {
                is_running = false;
                self.amend(|picture| picture.job.iter_mut().for_each(|job| job.exit = Some(exit)));
                self.report_job(exit).await;
            }
            let (schedule, now) = (self.look().schedule().cloned(), Timestamp::now());
            if is_running && schedule.is_none() && self.look().custody == Custody::Ours {
                let stop = self
                    .look()
                    .ledger
                    .current()
                    .map(|current| current.template.stop)
                    .unwrap_or_default();
                if self.around.runtime.stop(&self.job_name(), stop).await.is_ok() {
                    continue;
                }
            }
            due.take_if(|(planned, _)| Some(&*planned) != schedule.as_ref());
            if due.take_if(|(_, at)| *at <= now).is_some() {
                match is_running {
                    true => self.events.note(
                        EventKind::Job,
                        None,
                        "skipped: the last run has not ended",
                    ),
                    false => is_running = self.start_job().await,
                }
            }
            due = due.or_else(|| Some((schedule.clone()?, schedule?.next_after(now)?)));
            let rest = due.as_ref().map(|(_, at)| {
                Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default()
            });
            let rest = rest
                .or(is_running.then_some(LONGEST_REST))
                .map_or(Duration::MAX, |rest| rest.min(LONGEST_REST));
            tokio::time::timeout(rest, passes.changed()).await.ok();
        }
    }

    /// Whether an earlier agent started a run and did not see it end. In doubt, it did.
    fn job_was_running(&self) -> bool {
        let own = self.events.read().filter(|it| {
            it.service.as_ref() == Some(&self.name) && it.kind == EventKind::Job.word()
        });
        own.filter(|it| it.replica.is_some())
            .last()
            .is_none_or(|last| last.message.starts_with(STARTED))
    }

    /// None while it runs, or the runtime does not say.
    pub(super) async fn exit_of(&self, job: &ReplicaName) -> Option<Exit> {
        match self.around.runtime.inspect(job).await.ok()?.map(|job| job.life) {
            Some(InstanceState::Running { .. }) => None,
            Some(InstanceState::Exited(exit)) => Some(exit),
            None => Some(Exit::default()),
        }
    }

    async fn report_job(&self, exit: Exit) {
        let name = self.job_name();
        let last: Vec<_> = self.logs(&name, LogSpan::Last(3)).map(|line| line.text).collect().await;
        let verdict = if exit.code == Some(0) { "succeeded" } else { "failed" };
        let said = if last.is_empty() {
            String::new()
        } else {
            format!("; it last said: {}", last.join(" / "))
        };
        self.events.note(EventKind::Job, Some(&name), format!("{verdict}: {exit}{said}"));
    }

    async fn start_job(&self) -> bool {
        let name = self.job_name();
        // Under one lock, so that a `stop` either forestalls it or waits for it.
        let launch = {
            let mut picture = self.look();
            let current = picture.schedule().and(picture.ledger.current());
            let Some(launch) = current.map(|it| it.launch(&self.name, name.clone(), 1)) else {
                return false;
            };
            picture.is_job_starting = true;
            Launch { kind: LaunchKind::Job, ..launch }
        };
        let runtime = &self.around.runtime;
        let started = async {
            runtime.remove(&name).await?;
            runtime.create(&launch).await
        };
        let started = self.start_with_mounts(&launch, started).await;
        let mut picture = self.look();
        let message = match &started {
            Ok(()) => format!("{STARTED} on schedule, at rev={}", launch.revision),
            Err(failure) => picture.redactor().apply(format!("failed: {failure}")),
        };
        picture.is_job_starting = false;
        self.changed.notify_one();
        picture.job = Some(Job {
            started: Timestamp::now(),
            revision: Some(launch.revision),
            exit: started.is_err().then(Exit::default),
        });
        self.events.note(EventKind::Job, Some(&name), message);
        started.is_ok()
    }

    pub(super) async fn remove_job(&self, stop: StopSpec) -> Result<(), Failure> {
        // A run that is being created would otherwise stay for ever.
        self.until(LONGEST_REST, |picture| (!picture.is_job_starting).then_some(())).await;
        if self.look().custody == Custody::Ours && self.look().job.is_some() {
            self.around.runtime.stop(&self.job_name(), stop).await?;
            self.around.runtime.remove(&self.job_name()).await?;
            self.look().job = None;
        }
        Ok(())
    }
}
