//! Runs the `exec` steps of hooks, such as migrations, and tasks, as jobs.
//!
//! A step belongs to the agent, and not to the connection that asked for it.

use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::agent::{Exec, Executed};
use cutover_protocol::hooks::{Line, Output};
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::ProgressSink;
use cutover_spec::Revision;

use crate::jobs::Jobs;
use crate::rpc::responder::Responder;
use crate::service::Service;
use crate::state::{JobRun, Release, ServiceState, Trigger};

pub struct Hooks {
    service: Arc<Service>,
    jobs: Arc<Jobs>,
    /// Held by a call for as long as its step runs.
    running: tokio::sync::Mutex<()>,
}

impl Hooks {
    pub fn new(service: Arc<Service>, jobs: Arc<Jobs>) -> Self {
        Self { service, jobs, running: Default::default() }
    }

    pub async fn run_step(&self, call: Exec, responder: &Responder) -> Result<Executed, Failure> {
        let (service, _running) = (&self.service, self.running.lock().await);
        self.step_ends(Duration::MAX).await;
        let run = {
            let mut state = service.state();
            if state
                .rollout
                .pending()
                .is_some_and(|pending| pending.release.template.kind.is_task())
            {
                // A task that fails is never staged, and the history must still have its name.
                let sequence = state.rollout.active()?.release.sequence;
                state.rollout.set_name(call.revision.clone(), sequence);
            }
            let release = match state.rollout.pending() {
                Some(pending) => &pending.release,
                None => state.deployed()?,
            };
            let release = Release { revision: call.revision, ..release.clone() };
            let mut run = JobRun::new(Trigger::Step, release, (service.deps.clock)());
            (run.name, run.command) = (call.step, call.command);
            (run.is_once, run.timeout) = (call.is_once, Some(call.timeout));
            run.is_registered = call.is_logged == Some(false);
            if let Some(JobRun { outcome: Some(Ok(output)), started, .. }) =
                state.record.jobs.earlier(&run)
            {
                return Ok(Executed { output: output.clone(), earlier: Some(*started) });
            }
            run
        };
        let mut launch = run.launch(&service.name, run.command.clone());
        launch.template.app.vars.extend(call.env);
        launch.template.app.vars.retain(|name, _| !run.release.template.secrets.contains_key(name));
        // A task's last container is there still, also where the service is no task any more.
        let last_task = service.state().record.jobs.last_of_task().cloned();
        let mut cleared = self.jobs.clear(&launch.name).await;
        if let Some(last) = last_task.filter(|_| !run.is_task()) {
            cleared = cleared.and(self.jobs.clear(&last.container(&service.name)).await);
        }
        self.jobs.start(run, cleared.map(|()| launch));
        Ok(Executed { output: self.follow_step(responder).await?, earlier: None })
    }

    /// Passes on what the latest step prints from now on, and gives its outcome once that is stored.
    pub async fn follow_step(&self, responder: &Responder) -> Result<Output, Failure> {
        let mut lines = self.jobs.step_lines();
        let mut ended = std::pin::pin!(self.step_ends(Duration::MAX));
        loop {
            tokio::select! {
                biased;
                line = lines.recv() => {
                    let text = line.unwrap_or_else(|_| "…".to_owned());
                    responder.send(Line { text, is_diagnostic: false }).await;
                }
                _ = &mut ended => break,
            }
        }
        self.service.save().await.ok();
        let state = self.service.state();
        let last = state.record.jobs.last(Trigger::Step);
        last.and_then(|run| run.outcome.clone()).unwrap_or(Ok(Output(None)))
    }

    /// Keeps a new holder of the lease out while a step runs, unless it will attach to it.
    pub async fn admit(
        &self,
        resumes: Option<&Revision>,
        wait: Duration,
        report: ProgressSink<'_>,
    ) -> Result<(), Failure> {
        let Some(run) = self.running_step().filter(|run| resumes != Some(&run.release.base)) else {
            return Ok(());
        };
        if !wait.is_zero() {
            report(Progress::WaitingForLock { holder: run.holder() });
        }
        if self.step_ends(wait).await {
            return Ok(());
        }
        let message = format!("{} is locked by {}", self.service.name, run.holder());
        Err(Failure::new(Code::Locked, message).hint(
            "`cutover abort` ends it; a deploy of that revision attaches to it, and any other command can wait with `--wait-lock 5m`",
        ))
    }

    /// Stops the step of a rollout that was aborted. One that runs once is never cut short.
    pub async fn cancel_step(&self) {
        if let Some(run) = self.running_step().filter(|run| !run.is_once) {
            let name = run.container(&self.service.name);
            self.service.deps.runtime.stop(&name, run.release.template.stop).await.ok();
        }
    }

    fn running_step(&self) -> Option<JobRun> {
        self.service.state().record.jobs.running(Trigger::Step).cloned()
    }

    /// Says whether no step runs any more.
    async fn step_ends(&self, limit: Duration) -> bool {
        let is_idle = |state: &ServiceState| state.record.jobs.running(Trigger::Step).is_none();
        is_idle(&self.service.state()) || self.service.wait_until(limit, is_idle).await
    }
}
