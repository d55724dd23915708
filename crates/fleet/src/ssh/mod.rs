//! Opening a connection to a host's agent, and uploading the binary where the host lacks it.

mod bare;
mod command;
mod diagnosis;
mod payload;
mod scripts;

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use cutover_protocol::bridge::{Access, BridgeHello, BridgeRequest, MARKER};
use cutover_protocol::{Code, Failure, Progress, lines};
use cutover_spec::Host;
use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

pub use self::command::{direct_addresses, resolve};
use self::payload::Payloads;
use crate::Target;

/// The most logins at once.
pub const MAX_LOGINS: usize = 32;
/// Room for a passphrase, a slow disk or a reset that stops many replicas.
const STEP_TIMEOUT: Duration = Duration::from_secs(180);
/// A login that is turned away is tried again for this long after the last one that got in.
const RETRY_WINDOW: Duration = Duration::from_secs(8);

pub struct Connection {
    pub child: Child,
    pub input: ChildStdin,
    pub output: lines::Reader<BufReader<ChildStdout>>,
}

pub struct Connector {
    pub access: Access,
    home: Option<PathBuf>,
    payloads: Payloads,
    logins: Semaphore,
    last_login: Mutex<Instant>,
}

impl Connector {
    pub fn new(access: Access, hosts: &[&Host]) -> Result<Self, Failure> {
        Ok(Self {
            access,
            home: moved_home(hosts)?,
            payloads: Payloads::of_this_binary()?,
            logins: Semaphore::new(MAX_LOGINS),
            last_login: Mutex::new(Instant::now()),
        })
    }

    /// What `uname -sm` prints on each. Nothing else runs there.
    pub async fn platforms(
        targets: &[&Target],
    ) -> Result<Vec<(Host, Result<String, Failure>)>, Failure> {
        let hosts: Vec<_> = targets.iter().map(|target| &target.host).collect();
        let connector = Self::new(Access::Look, &hosts)?;
        let ask = async |target: &&Target| {
            let said = connector.log_in(target, &scripts::platform()).await;
            let platform = |(_, word): (_, String)| {
                scripts::Missing::read(&word).map(|it| it.platform).unwrap_or_default()
            };
            (target.host.clone(), said.map(platform))
        };
        Ok(join_all(targets.iter().map(ask)).await)
    }

    /// None where nothing is installed.
    pub async fn open(
        &self,
        target: &Target,
        report: impl Fn(Progress),
    ) -> Result<Option<Connection>, Failure> {
        let errand = BridgeRequest {
            access: self.access,
            runtime: target.runtime,
            engine: target.engine,
            lowest_port: target.lowest_port,
        };
        let opening = scripts::opening(&self.payloads.key, errand, self.home.as_deref());
        let (mut shell, mut word) = self.log_in(target, &opening).await?;
        if let Some(missing) = scripts::Missing::read(&word) {
            if !self.uploads_to(&missing) {
                return Ok(None);
            }
            let files = self.payloads.for_platform(&missing.platform).await?;
            report(Progress::Uploading {
                bytes: files.iter().map(|file| file.bytes.len() as u64).sum(),
            });
            let mut parts = files.iter().map(|file| &file.bytes);
            shell.input.write_all(scripts::upload(&files).as_bytes()).await.ok();
            while word != MARKER {
                word = match shell.next_word().await {
                    Some(word) => word,
                    None => return Err(diagnosis::of_upload(&shell.last_words().await)),
                };
                if let Some(bytes) = (word == scripts::SEND).then(|| parts.next()).flatten() {
                    // A failed write shows as the end of the output.
                    shell.input.write_all(bytes).await.ok();
                }
            }
        }
        let mut output = lines::Reader::new(shell.output);
        loop {
            match timeout(STEP_TIMEOUT, output.next()).await {
                Ok(Ok(Some(BridgeHello::Progress(progress)))) => report(progress),
                Ok(Ok(Some(BridgeHello::Ready))) => {
                    return Ok(Some(Connection { child: shell.child, input: shell.input, output }));
                }
                Ok(Ok(Some(BridgeHello::Absent))) => return Ok(None),
                Ok(Ok(Some(BridgeHello::Failed(failure)))) => return Err(failure),
                _ => {
                    return Err(Failure::new(
                        Code::LinkLost,
                        "the connection was lost as it opened",
                    )
                    .hint("run the command again"));
                }
            }
        }
    }

    /// `platform` is as `uname -sm` prints it.
    pub async fn has_binary_for(&self, platform: &str) -> Result<(), Failure> {
        self.payloads.for_platform(platform).await.map(drop)
    }

    fn uploads_to(&self, missing: &scripts::Missing) -> bool {
        match self.access {
            Access::Deploy | Access::Steps => true,
            Access::Reset | Access::Debts => missing.is_installed || missing.has_other_builds,
            Access::Look | Access::Preview | Access::Change | Access::Upgrade => {
                missing.is_installed
            }
        }
    }

    /// On `local` the child is the runner itself. It ends with its input, once its debts are paid.
    fn may_kill_child(&self, host: &Host) -> bool {
        *host != Host::Local || !matches!(self.access, Access::Steps | Access::Debts)
    }

    /// Gives the shell and the first word of ours that it said. Nothing has changed on a host before
    /// that word, so a login that a busy server turned away is safe to repeat.
    async fn log_in(
        &self,
        target: &Target,
        arguments: &[String],
    ) -> Result<(Shell, String), Failure> {
        let last_login = || self.last_login.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pause = Duration::from_millis(100);
        loop {
            let turn = self.logins.acquire().await;
            let mut command = command::command(&target.host, &target.ssh, arguments);
            command.kill_on_drop(self.may_kill_child(&target.host));
            let mut shell = Shell::start(command)?;
            if let Some(word) = shell.next_word().await {
                *last_login() = Instant::now();
                return Ok((shell, word));
            }
            drop(turn);
            let said = shell.last_words().await;
            if !diagnosis::was_turned_away(&said) || last_login().elapsed() > RETRY_WINDOW {
                return Err(diagnosis::of_login(&target.host, &target.ssh, &said));
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }
}

/// `CUTOVER_HOME` names a folder on every host, so only for `local` can it be relative.
fn moved_home(hosts: &[&Host]) -> Result<Option<PathBuf>, Failure> {
    let Some(path) =
        std::env::var_os("CUTOVER_HOME").filter(|path| !path.is_empty()).map(PathBuf::from)
    else {
        return Ok(None);
    };
    let is_plain = path.to_str().is_some_and(|text| !text.contains([':', ';', '\n']));
    if !is_plain || (path.is_relative() && hosts.iter().any(|host| **host != Host::Local)) {
        return Err(Failure::new(Code::Usage, format!("CUTOVER_HOME is `{}`", path.display()))
            .hint("use an absolute path, with no `:` or `;`"));
    }
    Ok(Some(std::path::absolute(path)?.components().collect()))
}

/// The shell on a host, before the bridge takes its place.
struct Shell {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    errors: watch::Receiver<String>,
}

impl Shell {
    fn start(mut command: tokio::process::Command) -> Result<Self, Failure> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| {
            Failure::new(
                Code::SshUnreachable,
                format!("could not run {}: {error}", command.as_std().get_program().display()),
            )
            .hint("cutover needs OpenSSH's client on the PATH")
        })?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Failure::new(Code::Internal, "a child has no pipes"));
        };
        Ok(Self { child, input, output: BufReader::new(output), errors: collect(errors) })
    }

    /// The next line of ours, past whatever a profile prints. None if the shell has gone.
    async fn next_word(&mut self) -> Option<String> {
        let read = async {
            loop {
                let mut line = Vec::new();
                (&mut self.output)
                    .take(4096)
                    .read_until(b'\n', &mut line)
                    .await
                    .ok()
                    .filter(|read| *read > 0)?;
                let line = String::from_utf8_lossy(&line).trim().to_owned();
                if line == MARKER
                    || line == scripts::SEND
                    || scripts::Missing::read(&line).is_some()
                {
                    return Some(line);
                }
            }
        };
        timeout(STEP_TIMEOUT, read).await.ok().flatten()
    }

    /// A shared connection's master may keep the error stream open, so its end is not waited for long.
    async fn last_words(&mut self) -> String {
        timeout(Duration::from_millis(500), self.errors.wait_for(|_| false)).await.ok();
        self.errors.borrow().clone()
    }
}

/// Keeps the last few kilobytes of a stream.
fn collect(mut stream: ChildStderr) -> watch::Receiver<String> {
    let (sender, receiver) = watch::channel(String::new());
    tokio::spawn(async move {
        let mut chunk = [0; 4096];
        while let Ok(read @ 1..) = stream.read(&mut chunk).await {
            sender.send_modify(|text| {
                text.drain(..text.floor_char_boundary(text.len().saturating_sub(chunk.len())));
                text.push_str(&String::from_utf8_lossy(&chunk[..read]));
            });
        }
    });
    receiver
}
