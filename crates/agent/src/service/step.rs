//! Running an `exec` step. It belongs to the agent, not to the connection that asked for it, and has
//! one fixed name, so two can never overlap, whichever command or agent started them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::agent::{Exec, Executed};
use cutover_protocol::runner::{Line, MAX_OUTPUT, Output};
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::{Exit, Launch, LaunchKind, LogSpan, ProgressSink};
use cutover_spec::{ReplicaName, Revision};
use futures_util::StreamExt;
use jiff::Timestamp;
use tokio::time::timeout;

use super::Service;
use super::change::SWAP_TIMEOUT;
use super::ledger::{Release, StepRun};
use super::picture::Picture;
use crate::rpc::responder::Responder;
use crate::telemetry::events::EventKind;

const LAST_LINES: usize = 20;
/// Events tell of its end; this only catches one that was lost.
const RECHECK: Duration = Duration::from_secs(5);

impl Picture {
    pub fn running_step(&self) -> Option<&StepRun> {
        self.ledger.steps.iter().find(|run| run.ending.is_none())
    }
}

impl StepRun {
    fn is_for(&self, call: &Exec, release: &Release) -> bool {
        (&self.name, &self.command) == (&call.step, &call.command) && self.is_of(release)
    }

    pub fn holder(&self) -> String {
        let Self { name, release, started, .. } = self;
        format!("the step `{name}` of rev={}, running since {started:.0}", release.revision)
    }
}

/// What a step has said so far.
struct Transcript {
    /// Masked, since they are shown.
    last: VecDeque<String>,
    /// As it was printed, since `register` passes it on. None once there is too much.
    whole: Option<String>,
}

impl Transcript {
    fn add(&mut self, line: &str, masked: &str) {
        self.last.drain(..self.last.len().saturating_sub(LAST_LINES - 1));
        self.last.push_back(masked[..masked.floor_char_boundary(1000)].to_owned());
        self.whole.take_if(|whole| whole.len() + line.len() > MAX_OUTPUT);
        self.whole.iter_mut().for_each(|whole| whole.extend([line, "\n"]));
    }
}

impl Service {
    fn step_name(&self) -> ReplicaName {
        ReplicaName::observed(format!("{}.step.job", self.name))
    }

    pub async fn exec(
        self: &Arc<Self>,
        call: Exec,
        responder: &Responder,
    ) -> Result<Executed, Failure> {
        let _turn = self.step_turn.lock().await;
        self.step_ends(Duration::MAX).await;
        let release = {
            let picture = self.look();
            let incoming = picture.attempt.as_ref().map(|attempt| &attempt.release);
            let release =
                incoming.or(picture.ledger.current()).ok_or_else(|| self.not_deployed())?;
            Release { revision: call.revision.clone(), ..release.clone() }
        };
        let recorded =
            self.look().ledger.steps.iter().find(|it| it.is_for(&call, &release)).cloned();
        if let Some(StepRun { ending: Some(Ok(output)), started, is_once: true, .. }) = recorded
            && call.is_once
        {
            return Ok(Executed { output, earlier: Some(started) });
        }
        let run = StepRun {
            name: call.step.clone(),
            command: call.command.clone(),
            release: release.clone(),
            is_once: call.is_once,
            started: Timestamp::now(),
            timeout: call.timeout,
            ending: None,
        };
        let mut launch =
            Launch { kind: LaunchKind::Job, ..release.launch(&self.name, self.step_name(), 1) };
        launch.template.app.command = call.command.clone();
        launch.template.app.vars.extend(call.env.clone());
        launch.template.app.vars.retain(|name, _| !release.template.secrets.contains_key(name));
        // It is stored before it starts, so that no later agent can miss it.
        self.amend(|picture| {
            picture.write(|ledger| {
                ledger
                    .steps
                    .retain(|it| it.is_once && it.is_of(&release) && !it.is_for(&call, &release));
                ledger.steps.push(run.clone());
            })
        })?;
        let relay = self.relay_step(responder);
        tokio::spawn(self.clone().attend_step(run, Some(launch)));
        Ok(Executed { output: relay.await?, earlier: None })
    }

    pub async fn join_step(&self, responder: &Responder) -> Result<(), Failure> {
        self.relay_step(responder).await.map(drop)
    }

    /// Passes on what the latest step says from now on, and gives its ending.
    fn relay_step(&self, responder: &Responder) -> impl Future<Output = Result<Output, Failure>> {
        let mut lines = self.step_lines.subscribe();
        async move {
            let mut ended = std::pin::pin!(self.step_ends(Duration::MAX));
            loop {
                tokio::select! {
                    biased;
                    line = lines.recv() => {
                        let text = line.unwrap_or_else(|_| "…".to_owned());
                        responder.send(Line { text, is_aside: false }).await;
                    }
                    _ = &mut ended => break,
                }
            }
            let ending = self.look().ledger.steps.last().and_then(|run| run.ending.clone());
            ending.unwrap_or(Ok(Output(None)))
        }
    }

    /// Says whether none runs any more.
    async fn step_ends(&self, patience: Duration) -> bool {
        let is_idle = |picture: &Picture| picture.running_step().is_none().then_some(());
        let at_once = is_idle(&self.look());
        at_once.is_some() || self.until(patience, is_idle).await.is_some()
    }

    /// Keeps a new holder of the lease out while a step runs, unless it will attach to it.
    pub async fn admit(
        &self,
        resumes: Option<&Revision>,
        wait: Duration,
        report: ProgressSink<'_>,
    ) -> Result<(), Failure> {
        let running = self.look().running_step().cloned();
        let Some(run) = running.filter(|run| resumes != Some(&run.release.base)) else {
            return Ok(());
        };
        if !wait.is_zero() {
            report(Progress::WaitingForLock { holder: run.holder() });
        }
        if self.step_ends(wait).await {
            return Ok(());
        }
        Err(Failure::new(Code::Locked, format!("{} is locked by {}", self.name, run.holder())).hint(
            "a deploy of that revision attaches to it; any other command can wait with `--wait-lock 5m`",
        ))
    }

    /// Ends a step whose host's turn was given up. One that runs once is never cut short.
    pub(super) async fn cancel_step(&self) {
        let stop =
            self.look().running_step().filter(|it| !it.is_once).map(|it| it.release.template.stop);
        if let Some(stop) = stop {
            self.around.runtime.stop(&self.step_name(), stop).await.ok();
        }
    }

    /// Takes over the step that an earlier agent started.
    pub(super) fn resume_step(self: &Arc<Self>) {
        if let Some(run) = self.look().running_step().cloned() {
            tokio::spawn(self.clone().attend_step(run, None));
        }
    }

    async fn attend_step(self: Arc<Self>, run: StepRun, launch: Option<Launch>) {
        let name = self.step_name();
        let ending = async {
            if let Some(launch) = launch {
                self.start_step(&run, &launch).await?;
            }
            self.watch_step(&run).await
        };
        let ending = ending.await;
        let verdict =
            ending.as_ref().map_or_else(|it| format!("failed: {it}"), |_| "succeeded".into());
        self.events.note(EventKind::Step, Some(&name), format!("`{}` {verdict}", run.name));
        // The record comes first: without the container, a later agent could not learn how it ended.
        self.amend(|picture| {
            let running = picture.ledger.steps.iter_mut().filter(|it| it.ending.is_none());
            running.for_each(|it| it.ending = Some(ending.clone()));
            picture.write(|_| ()).unwrap_or_else(|failure| tracing::warn!("{failure}"));
            picture.is_untidy = true;
        });
        let _files = self.step_files.lock().await;
        if self.look().running_step().is_none() {
            self.around.runtime.remove(&name).await.ok();
        }
    }

    async fn start_step(&self, run: &StepRun, launch: &Launch) -> Result<(), Failure> {
        // Without the gateway it could resolve no name.
        self.until(SWAP_TIMEOUT, |picture| picture.listing_failure.is_none().then_some(())).await;
        let _files = self.step_files.lock().await;
        let runtime = &self.around.runtime;
        let started = async {
            runtime.remove(&launch.name).await?;
            runtime.create(launch).await
        };
        if let Err(failure) = self.start_with_mounts(launch, started).await {
            let message = self.look().redactor().apply(format!("did not start: {failure}"));
            return Err(Failure::reported(Code::StepFailed, message));
        }
        let message = format!("`{}` started, at rev={}", run.name, run.release.revision);
        self.events.note(EventKind::Step, Some(&launch.name), message);
        Ok(())
    }

    async fn watch_step(&self, run: &StepRun) -> Result<Output, Failure> {
        let name = self.step_name();
        let mut said = Transcript { last: VecDeque::new(), whole: Some(String::new()) };
        let to_its_end = async {
            let redactor = self.redactor();
            let mut lines = self.around.runtime.logs(&name, LogSpan::Follow(Timestamp::UNIX_EPOCH));
            while let Some(line) = lines.next().await {
                let masked = redactor.apply(line.text.clone());
                said.add(&line.text, &masked);
                self.step_lines.send(masked).ok();
            }
            self.exit_of_step().await
        };
        let spent = Duration::try_from(Timestamp::now().duration_since(run.started));
        let left = run.timeout.saturating_sub(spent.unwrap_or_default());
        // An agent that finds it ended, but late, must still read how it went.
        let left = if self.exit_of(&name).await.is_some() { left.max(RECHECK) } else { left };
        let message = match timeout(left, to_its_end).await {
            Ok(Exit { code: Some(0), .. }) => {
                return Ok(Output(said.whole.map(|whole| whole.trim_end_matches('\n').to_owned())));
            }
            Ok(exit) => exit.to_string(),
            Err(_) => {
                while self.around.runtime.stop(&name, run.release.template.stop).await.is_err() {
                    tokio::time::sleep(RECHECK).await;
                }
                format!("did not end within {:?}", run.timeout)
            }
        };
        Err(Failure::new(Code::StepFailed, message).details(said.last))
    }

    async fn exit_of_step(&self) -> Exit {
        let mut passes = self.passes.subscribe();
        loop {
            if let Some(exit) = self.exit_of(&self.step_name()).await {
                return exit;
            }
            timeout(RECHECK, passes.changed()).await.ok();
        }
    }
}
