//! Starts the proxy, by taking over from a running one or from the saved routes.

use std::convert::Infallible;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_state::mirror::Mirror;
use cutover_state::{ProxyDir, private_dir, socket};
use tokio::net::UnixListener;
use tokio::sync::Mutex;

use super::state::State;
use super::{server, takeover};
use crate::lock_file;
use crate::telemetry::AccessLog;

pub async fn serve(dir: ProxyDir, build: &str) -> Result<Infallible, Failure> {
    // Builds that start together, as after a reboot, start one by one, so that one finds the other.
    let starting = cutover_state::open_lock(&dir.path().join("starting"))?;
    starting.lock()?;

    let mut state = State::new(&dir, AccessLog::start(dir.clone())?)?;
    let mut predecessor = takeover::begin(&dir, build, &mut state).await?;
    if predecessor.is_none() {
        state.restore()?;
    }

    // The last step that can fail comes before the old proxy stops. Calls wait in the backlog.
    let path = dir.socket(build);
    let ready = async {
        let socket = socket::listen(&path)?;
        if let Some(predecessor) = &mut predecessor {
            predecessor.confirm().await?;
        }
        Ok(socket)
    };
    let mut socket = match ready.await {
        Ok(socket) => socket,
        Err(failure) => {
            let _ = std::fs::remove_file(&path);
            takeover::withdraw(state).await;
            return Err(failure);
        }
    };
    drop(starting);
    state.mirror = Some(Mirror::of(vec![dir.routes(), dir.peer_listener()]));

    let state = Arc::new(Mutex::new(state));
    if let Some(predecessor) = predecessor {
        tokio::spawn(predecessor.follow(state.clone()));
    }
    let mut locks = Vec::new();
    loop {
        let (listener, lock) = tokio::select! {
            never = server::serve(socket, state.clone()) => match never {},
            again = listen_again(&dir, build) => again,
        };
        socket = listener;
        locks.extend(lock);
    }
}

/// Returns a new control socket and lock once the socket has been removed.
async fn listen_again(dir: &ProxyDir, build: &str) -> (UnixListener, Option<File>) {
    let (path, mut was_missing) = (dir.socket(build), false);
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let is_missing = !path.exists();
        // Only at the second look, so that an `rm -r` that is under way can end.
        if is_missing
            && was_missing
            && let Ok(socket) = private_dir(dir.path()).and_then(|()| socket::listen(&path))
        {
            tracing::warn!("{} was removed, and is made again", path.display());
            return (socket, lock_file::try_lock(&dir.lock(build)).ok().flatten());
        }
        was_missing = is_missing;
    }
}
