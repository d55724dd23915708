//! The parent of one process replica.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use cutover_protocol::{Failure, lines};
use cutover_state::{socket, store};
use jiff::Timestamp;
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;
use tokio::process::Child;

use super::folder::{Folder, Run};
use super::identity::Identity;
use super::log;
use crate::Bundle;

/// A longer line is split.
const MAX_LINE: u64 = 64 << 10;
/// How long a descendant that left the group may keep the output open.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Starts the replica of a folder, prints whether that worked, and stays until it has ended.
pub async fn keep(folder: PathBuf, bundle: &Bundle) -> Result<(), Failure> {
    super::detach();
    let folder = Folder(folder);
    let sole = std::fs::File::open(&folder.0)?;
    sole.try_lock().map_err(std::io::Error::from)?;
    let started = start(&folder, bundle);
    let outcome = started.as_ref().map(drop).map_err(Failure::clone);
    lines::send(&mut tokio::io::stdout(), &outcome).await.ok();
    let (mut child, output, listener) = started?;
    let group = child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));

    tokio::spawn(async move {
        while let Ok((mut watcher, _)) = listener.accept().await {
            tokio::spawn(async move { watcher.read_u8().await });
        }
    });
    let mut log = log::Writer::new(folder.log());
    let copy = tokio::spawn(async move {
        let (mut output, mut line) = (BufReader::new(output), Vec::new());
        while (&mut output)
            .take(MAX_LINE)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|read| read > 0)
        {
            log.append(&line);
            line.clear();
        }
    });

    let status = child.wait().await?;
    if let Some(group) = group {
        rustix::process::kill_process_group(group, Signal::KILL).ok();
    }
    tokio::time::timeout(LAST_WORDS, copy).await.ok();
    Ok(store::write(&folder.run_path(), &Run::Ended { code: exit_code(status) })?)
}

/// As a shell reports it.
pub(super) fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
}

fn start(
    folder: &Folder,
    bundle: &Bundle,
) -> Result<(Child, pipe::Receiver, UnixListener), Failure> {
    let recipe = folder.recipe()?;
    let listener = socket::listen(&folder.socket())?;
    let (output, input) = std::io::pipe()?;
    let mut command = recipe.command(&bundle.folder);
    command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
    let child = command.spawn().map_err(|error| recipe.not_started(error))?;
    // A process that has ended already has no identity; its exit code follows.
    match child.id().and_then(Identity::of) {
        Some(process) => {
            store::write(&folder.run_path(), &Run::Started { process, at: Timestamp::now() })?
        }
        None => store::remove(&folder.run_path())?,
    }
    Ok((child, pipe::Receiver::from_owned_fd(OwnedFd::from(output))?, listener))
}
