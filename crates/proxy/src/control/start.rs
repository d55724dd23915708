//! Starts the proxy, by taking over from a running one or from the saved routes.

use std::convert::Infallible;
use std::sync::Arc;

use cutover_protocol::Failure;
use cutover_state::{ProxyDir, socket};
use tokio::sync::Mutex;

use super::state::State;
use super::{server, takeover};
use crate::lock_file;
use crate::telemetry::AccessLog;

pub async fn serve(dir: ProxyDir, build: &str) -> Result<Infallible, Failure> {
    // Builds that start together, as after a reboot, start one by one, so that one finds the other.
    let starting = lock_file::open(&dir.path().join("starting"))?;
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
    Ok(server::serve(socket, state).await)
}
