//! Serves a supervisor's socket, and makes the replica's folder again if that is removed.

use std::fs::File;
use std::io;
use std::time::Duration;

use cutover_state::{private_dir, socket, store};
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;

use super::folder::{Folder, ProcessSpec, RunState};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Without its folder the replica would run on unseen, beside the one that replaces it.
pub async fn serve(folder: Folder, mut listener: UnixListener) {
    let (spec, run) = (folder.spec().ok(), folder.run());
    let (mut locks, mut was_missing) = (Vec::new(), false);
    loop {
        match tokio::time::timeout(CHECK_INTERVAL, listener.accept()).await {
            Ok(Ok((mut watcher, _))) => drop(tokio::spawn(async move { watcher.read_u8().await })),
            Ok(Err(_)) => tokio::time::sleep(CHECK_INTERVAL).await,
            Err(_) => {}
        }
        let is_missing = !folder.socket().exists();
        // Only at the second look, so that an `rm -r` that is under way can end.
        if is_missing
            && was_missing
            && let Some((spec, run)) = spec.as_ref().zip(run.as_ref())
            && let Ok((new, lock)) = restore(&folder, spec, run)
        {
            listener = new;
            locks.push(lock);
        }
        was_missing = is_missing;
    }
}

/// The spec comes last, since the agent would kill a replica that it finds with no supervisor.
fn restore(
    folder: &Folder,
    spec: &ProcessSpec,
    run: &RunState,
) -> io::Result<(UnixListener, File)> {
    private_dir(&folder.0)?;
    let lock = File::open(&folder.0)?;
    // This process has the lock already if only the socket was removed.
    lock.try_lock().ok();
    let listener = socket::listen(&folder.socket())?;
    store::write(&folder.run_path(), run)?;
    store::write(&folder.spec_path(), spec)?;
    Ok((listener, lock))
}
