//! A shell command, in a process group of its own.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::runner::{Line, Output};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::transcript::{Splitter, Transcript};
use super::variables::OWN_VARIABLES;
use super::{Context, failed};
use crate::outbox::Audience;

/// From TERM to KILL. It is short, because an undo waits for it.
const GRACE: Duration = Duration::from_secs(3);
/// A process of another user's, or one that nobody reaps, outlasts KILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn run(script: &str, context: Context<'_>) -> Result<Output, Failure> {
    let mut group = Group::start(script, context)?;
    let (stdout, stderr) = (group.shell.stdout.take(), group.shell.stderr.take());
    let (transcript, ended) = (Mutex::default(), CancellationToken::new());
    let relay = |is_aside| Relay {
        is_aside,
        splitter: Splitter::default(),
        transcript: &transcript,
        audience: context.audience,
        cancel: context.cancel,
    };
    let supervising = async {
        let result = group.supervise(context).await;
        ended.cancel();
        result
    };
    let (result, ..) = tokio::join!(
        supervising,
        relay(false).carry(stdout, &ended),
        relay(true).carry(stderr, &ended)
    );
    let transcript: Transcript = transcript.into_inner();
    match result {
        Ok(()) => Ok(transcript.into_output()),
        Err(failure) => Err(failure.details(transcript.into_last_lines())),
    }
}

struct Group {
    shell: Child,
    /// None once the group has been ended, or left to itself.
    id: Option<Pid>,
}

impl Group {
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
            Ok(status) => judge(status),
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
        for (signal, patience) in [(Signal::TERM, GRACE), (Signal::KILL, KILL_TIMEOUT)] {
            kill_process_group(id, signal).ok();
            let gone = async {
                self.shell.wait().await.ok();
                while test_kill_process_group(id).is_ok() {
                    sleep(Duration::from_millis(10)).await;
                }
            };
            if timeout(patience, gone).await.is_ok() {
                return;
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            kill_process_group(id, Signal::KILL).ok();
        }
    }
}

fn judge(status: io::Result<ExitStatus>) -> Result<(), Failure> {
    let status = status?;
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(failed(format!("exited with code {code}"))),
        (None, signal) => Err(failed(format!("was killed by signal {}", signal.unwrap_or(0)))),
    }
}

/// Carries one of the command's two streams to the transcript and the audience.
struct Relay<'a> {
    is_aside: bool,
    splitter: Splitter,
    transcript: &'a Mutex<Transcript>,
    audience: Audience<'a>,
    cancel: &'a CancellationToken,
}

impl Relay<'_> {
    /// A child in the background may keep the pipe open, so its end is not waited for.
    async fn carry<Pipe>(mut self, pipe: Option<Pipe>, ended: &CancellationToken)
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
            self.tell(line).await;
        }
    }

    async fn pass_on(&mut self, bytes: &[u8]) {
        if !self.is_aside {
            self.transcript.lock().await.keep_output(bytes);
        }
        for line in self.splitter.feed(bytes) {
            self.tell(line).await;
        }
    }

    async fn tell(&self, text: String) {
        self.transcript.lock().await.keep_line(text.clone());
        let line = Line { text, is_aside: self.is_aside };
        self.cancel.run_until_cancelled(self.audience.tell(line)).await;
    }
}

/// Gives a pipe a reader that outlives the runner, or a child in the background would die of SIGPIPE.
fn discard(pipe: Stdio) {
    let mut reader = Command::new("cat");
    reader.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
    reader.process_group(0).spawn().ok();
}
