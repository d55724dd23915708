//! Supervises one process replica: starts it, writes its log, and records its exit code.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::{Failure, lines};
use cutover_state::{socket, store};
use jiff::Timestamp;
use rustix::process::{Pid, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;
use tokio::process::Child;

use super::folder::{Folder, RunState};
use super::identity::Identity;
use super::log;
use crate::Bundle;

/// A longer line is split.
const MAX_LINE: u64 = 64 << 10;
/// How long a descendant that left the group may keep the output open.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

/// Starts the replica of a folder, prints whether that worked, and stays until it has ended.
pub async fn supervise(folder: PathBuf, bundle: &Bundle) -> Result<(), Failure> {
    detach();
    let folder = Folder(folder);
    let lock = std::fs::File::open(&folder.0)?;
    lock.try_lock().map_err(std::io::Error::from)?;
    let started = start(&folder, bundle);
    let outcome = started.as_ref().map(drop).map_err(Failure::clone);
    lines::send(&mut tokio::io::stdout(), &outcome).await.ok();
    let (mut child, output, listener) = started?;
    let group = child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));

    tokio::spawn(super::supervisor_socket::serve(folder.clone(), listener));
    let mut log = log::Writer::new(folder.log());
    let copy = tokio::spawn(async move {
        let (mut output, mut line) = (BufReader::new(output), Vec::new());
        while let Ok(1..) = (&mut output).take(MAX_LINE).read_until(b'\n', &mut line).await {
            log.append(&line);
            line.clear();
        }
    });

    let status = child.wait().await?;
    if let Some(group) = group {
        rustix::process::kill_process_group(group, Signal::KILL).ok();
    }
    tokio::time::timeout(OUTPUT_TIMEOUT, copy).await.ok();
    Ok(store::write(&folder.run_path(), &RunState::Ended { code: exit_code(status) })?)
}

/// Starts a new session, out of reach of the parent's hang-up or Ctrl-C.
pub fn detach() {
    rustix::process::setsid().ok();
    // A signal that `nohup` or a script's `&` has ignored would stay so in every replica. One with a
    // handler is reset when a program starts, and this handler does what the default would.
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into())).ok();
    }
}

/// The exit code as a shell reports it.
pub(super) fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
}

fn start(
    folder: &Folder,
    bundle: &Bundle,
) -> Result<(Child, pipe::Receiver, UnixListener), Failure> {
    let spec = folder.spec()?;
    let listener = socket::listen(&folder.socket())?;
    let (output, input) = std::io::pipe()?;
    let mut command = spec.command(&bundle.folder);
    command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
    let child = command.spawn().map_err(|error| spec.not_started(error))?;
    // A process that has ended already has no identity; its exit code follows.
    match child.id().and_then(Identity::of) {
        Some(process) => {
            store::write(&folder.run_path(), &RunState::Started { process, at: Timestamp::now() })?
        }
        None => store::remove(&folder.run_path())?,
    }
    Ok((child, pipe::Receiver::from_owned_fd(OwnedFd::from(output))?, listener))
}
