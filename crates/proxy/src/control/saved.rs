//! Saves the routes on disk, so that a restarted proxy serves without the agent.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::peers::PeerListener;
use cutover_protocol::proxy::Route;
use cutover_spec::ServiceName;
use cutover_state::store::{self, Stored};
use cutover_state::{ProxyDir, private_dir};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

/// Well within the time that the agent gives a call.
const WRITE_WAIT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct SavedRoute {
    /// After a reboot a target's address may belong to something else.
    boot_id: Option<String>,
    route: Route,
}

impl Stored for SavedRoute {
    const FORMAT: u32 = 3;
}

#[derive(Serialize, Deserialize)]
struct SavedPeerListener(PeerListener);

impl Stored for SavedPeerListener {
    const FORMAT: u32 = 1;
}

pub fn boot_id() -> Option<String> {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned())
}

pub struct RouteStore {
    folder: PathBuf,
    peer_listener: PathBuf,
    boot_id: Option<String>,
    writing: Arc<Mutex<()>>,
}

impl RouteStore {
    pub fn new(dir: &ProxyDir) -> Self {
        Self {
            folder: dir.routes(),
            peer_listener: dir.peer_listener(),
            boot_id: boot_id(),
            writing: Arc::default(),
        }
    }

    pub fn load(&self) -> Result<Vec<Route>, Failure> {
        let files = match store::list(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        let mut routes = Vec::new();
        for (_, path) in files {
            match store::read::<SavedRoute>(&path) {
                Ok(Some(SavedRoute { boot_id, mut route }))
                    if path == self.path(&route.service) =>
                {
                    if boot_id != self.boot_id {
                        route.targets.clear();
                        route.tcp_targets.clear();
                        if let Some(relay) = &mut route.relay {
                            relay.ports.clear();
                        }
                        if let Some(canary) = &mut route.canary {
                            canary.targets.clear();
                        }
                    }
                    routes.push(route);
                }
                Ok(_) => tracing::error!("skipped {}: not this service's route", path.display()),
                Err(error @ store::Error::Newer { .. }) => return Err(error.into()),
                Err(error) => tracing::error!("skipped a route: {error}"),
            }
        }
        Ok(routes)
    }

    /// Never fails, because a full disk must not stop a swap. No file is better than a stale one,
    /// whose addresses may pass to another service.
    pub async fn save(&self, route: Route) {
        let (folder, service) = (self.folder.clone(), route.service.clone());
        let path = self.path(&service);
        let saved = SavedRoute { boot_id: self.boot_id.clone(), route };
        self.in_order(move || {
            let written = private_dir(&folder).and_then(|()| store::write(&path, &saved));
            if let Err(error) = written {
                tracing::error!("failed to save the route of {service}: {error}");
                remove_route(&path);
            }
        })
        .await;
    }

    pub async fn remove(&self, service: &ServiceName) {
        let path = self.path(service);
        self.in_order(move || remove_route(&path)).await;
    }

    /// An unreadable file counts as none, since the agent sends the listener again.
    pub fn peer_listener(&self) -> Option<PeerListener> {
        let read = store::read::<SavedPeerListener>(&self.peer_listener);
        Some(read.inspect_err(|error| tracing::error!("{error}")).ok()??.0)
    }

    pub async fn save_peer_listener(&self, peer_listener: Option<PeerListener>) {
        let path = self.peer_listener.clone();
        self.in_order(move || {
            let written = match peer_listener {
                Some(peer_listener) => store::write(&path, &SavedPeerListener(peer_listener)),
                None => store::remove(&path),
            };
            if let Err(error) = written {
                tracing::error!("failed to save the port for other hosts: {error}");
            }
        })
        .await;
    }

    /// Writes on another thread, since this one also accepts connections. A write that takes long goes
    /// on by itself, or a disk that hangs would stop route changes and get the proxy replaced.
    async fn in_order(&self, write: impl FnOnce() + Send + 'static) {
        let writing = self.writing.clone();
        let task = tokio::spawn(async move {
            let _writing = writing.lock().await;
            spawn_blocking(write).await.ok();
        });
        tokio::time::timeout(WRITE_WAIT, task).await.ok();
    }

    fn path(&self, service: &ServiceName) -> PathBuf {
        self.folder.join(format!("{service}.json"))
    }
}

fn remove_route(path: &Path) {
    if let Err(error) = store::remove(path) {
        tracing::error!("failed to remove a saved route: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_route_opens() {
        cutover_testkit::stored::assert_formats::<SavedRoute>(&[
            include_str!("../../samples/route.1.json"),
            include_str!("../../samples/route.2.json"),
            include_str!("../../samples/route.3.json"),
        ]);
    }

    #[test]
    fn every_stored_peer_listener_opens() {
        cutover_testkit::stored::assert_formats::<SavedPeerListener>(&[include_str!(
            "../../samples/station.1.json"
        )]);
    }
}
