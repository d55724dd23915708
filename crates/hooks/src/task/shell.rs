//! Runs a `run` step: a shell command, in a process group of its own.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::hooks::{Line, Output};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::output::{CapturedOutput, LineSplitter};
use super::variables::OWN_VARIABLES;
use crate::context::{Context, failed};
use crate::outbox::Listener;

/// The time between TERM and KILL. It is short, because an undo waits for it.
const GRACE: Duration = Duration::from_secs(3);
/// A process of another user's, or one that nobody reaps, outlasts KILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn run(script: &str, context: Context<'_>) -> Result<Output, Failure> {
    let mut group = ProcessGroup::start(script, context)?;
    let (stdout, stderr) = (group.shell.stdout.take(), group.shell.stderr.take());
    let (captured, ended) = (Mutex::default(), CancellationToken::new());
    let relay = |is_diagnostic| OutputPump {
        is_diagnostic,
        splitter: LineSplitter::default(),
        captured: &captured,
        listener: context.listener,
        cancel: context.cancel,
    };
    let supervising = async {
        let result = group.supervise(context).await;
        ended.cancel();
        result
    };
    let (result, ..) = tokio::join!(
        supervising,
        relay(false).pump(stdout, &ended),
        relay(true).pump(stderr, &ended)
    );
    let captured: CapturedOutput = captured.into_inner();
    match result {
        Ok(()) => Ok(captured.into_output()),
        Err(failure) => Err(failure.details(captured.into_last_lines())),
    }
}

struct ProcessGroup {
    shell: Child,
    /// None once the group has been ended, or left to itself.
    id: Option<Pid>,
}

impl ProcessGroup {
    fn start(script: &str, context: Context<'_>) -> Result<Self, Failure> {
        let workdir = context.workdir();
        let mut command = Command::new("/bin/sh");
        for name in OWN_VARIABLES {
            command.env_remove(name);
        }
        command.args(["-c", "--", script, "sh"]).envs(&context.task.env).current_dir(&workdir);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let shell = command.spawn().map_err(|error| {
            failed(format!("could not start a shell in {}: {error}", workdir.display()))
        })?;
        let id = shell.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self { shell, id })
    }

    /// Only a command that succeeds may leave something running: a retry or an undo follows any other.
    async fn supervise(&mut self, context: Context<'_>) -> Result<(), Failure> {
        let result = match context.limit(self.shell.wait()).await {
            Ok(status) => check_status(status),
            Err(interruption) => Err(context.failure(interruption, "did not end")),
        };
        if result.is_err() {
            self.end().await;
        }
        self.id = None;
        result
    }

    async fn end(&mut self) {
        let Some(id) = self.id else { return };
        for (signal, grace) in [(Signal::TERM, GRACE), (Signal::KILL, KILL_TIMEOUT)] {
            kill_process_group(id, signal).ok();
            let gone = async {
                self.shell.wait().await.ok();
                while test_kill_process_group(id).is_ok() {
                    sleep(Duration::from_millis(10)).await;
                }
            };
            if timeout(grace, gone).await.is_ok() {
                return;
            }
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            kill_process_group(id, Signal::KILL).ok();
        }
    }
}

fn check_status(status: io::Result<ExitStatus>) -> Result<(), Failure> {
    let status = status?;
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(failed(format!("exited with code {code}"))),
        (None, signal) => Err(failed(format!("was killed by signal {}", signal.unwrap_or(0)))),
    }
}

/// Copies one of the command's two streams to the captured output and to the listener.
struct OutputPump<'a> {
    is_diagnostic: bool,
    splitter: LineSplitter,
    captured: &'a Mutex<CapturedOutput>,
    listener: Listener<'a>,
    cancel: &'a CancellationToken,
}

impl OutputPump<'_> {
    /// A child in the background may keep the pipe open, so its end is not waited for.
    async fn pump<Pipe>(mut self, pipe: Option<Pipe>, ended: &CancellationToken)
    where
        Pipe: AsyncRead + AsFd + TryInto<Stdio> + Unpin,
    {
        let Some(mut pipe) = pipe else { return };
        let mut chunk = vec![0; 8192];
        while let Some(Ok(length @ 1..)) = ended.run_until_cancelled(pipe.read(&mut chunk)).await {
            self.pass_on(&chunk[..length]).await;
        }
        let mut rest = vec![0; rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize];
        let length = rustix::io::read(&pipe, &mut rest[..]).unwrap_or(0);
        let is_closed = rustix::io::read(&pipe, &mut [0]) == Ok(0);
        if !is_closed && let Ok(pipe) = pipe.try_into() {
            discard(pipe);
        }
        self.pass_on(&rest[..length]).await;
        if let Some(line) = self.splitter.finish() {
            self.send(line).await;
        }
    }

    async fn pass_on(&mut self, bytes: &[u8]) {
        if !self.is_diagnostic {
            self.captured.lock().await.keep_output(bytes);
        }
        for line in self.splitter.feed(bytes) {
            self.send(line).await;
        }
    }

    async fn send(&self, text: String) {
        self.captured.lock().await.keep_line(text.clone());
        let line = Line { text, is_diagnostic: self.is_diagnostic };
        self.cancel.run_until_cancelled(self.listener.send(line)).await;
    }
}

/// Gives a pipe a reader that outlives the runner, or a child in the background would die of SIGPIPE.
fn discard(pipe: Stdio) {
    let mut reader = Command::new("cat");
    reader.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
    reader.process_group(0).spawn().ok();
}
