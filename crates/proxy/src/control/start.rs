//! From nothing to serving, by a take-over or from the saved routes.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use cutover_protocol::Failure;
use cutover_state::{ProxyDir, socket};
use tokio::sync::Mutex;

use super::state::State;
use super::{calls, takeover};
use crate::seeing::AccessLog;

/// Locked while the file is open. `None` if a proxy of this build runs.
pub fn lock_build(home: &ProxyDir, build: &str) -> io::Result<Option<File>> {
    let file = open_lock(&home.path().join(format!("{build}.lock")))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub async fn serve(home: ProxyDir, build: &str) -> Result<Infallible, Failure> {
    // Builds that start together, as after a reboot, take turns, so that one finds the other.
    let starting = open_lock(&home.path().join("starting"))?;
    starting.lock()?;

    let mut state = State::new(&home, AccessLog::start(home.clone())?)?;
    let mut predecessor = takeover::begin(&home, build, &mut state).await?;
    if predecessor.is_none() {
        state.restore()?;
    }

    // The last step that can fail comes before the old proxy stops. Calls wait in the backlog.
    let path = home.socket(build);
    let ready = async {
        let socket = socket::listen(&path)?;
        if let Some(predecessor) = &mut predecessor {
            predecessor.confirm().await?;
        }
        Ok(socket)
    };
    let socket = match ready.await {
        Ok(socket) => socket,
        Err(failure) => {
            let _ = std::fs::remove_file(&path);
            takeover::withdraw(state).await;
            return Err(failure);
        }
    };
    drop(starting);

    let state = Arc::new(Mutex::new(state));
    if let Some(predecessor) = predecessor {
        tokio::spawn(predecessor.follow(state.clone()));
    }
    Ok(calls::serve(socket, state).await)
}

pub fn open_lock(path: &Path) -> io::Result<File> {
    Ok(fs_err::OpenOptions::new().create(true).append(true).open(path)?.into_file())
}
