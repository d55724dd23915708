//! The routes on disk, from which a proxy serves again with no agent.

use std::io;
use std::path::PathBuf;

use cutover_protocol::Failure;
use cutover_protocol::peers::PeerListener;
use cutover_protocol::proxy::Route;
use cutover_spec::ServiceName;
use cutover_state::ProxyDir;
use cutover_state::store::{self, Stored};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

#[derive(Serialize, Deserialize)]
struct SavedRoute {
    /// After a reboot a target's address may belong to something else.
    boot_id: Option<String>,
    route: Route,
}

impl Stored for SavedRoute {
    const FORMAT: u32 = 3;

    fn format(&self) -> u32 {
        let has_temporary =
            self.route.https.as_ref().is_some_and(|https| !https.temporary.is_empty());
        if self.route.options.is_unbuffered || has_temporary {
            return 3;
        }
        1 + u32::from(self.route.relay.is_some())
    }
}

#[derive(Serialize, Deserialize)]
struct SavedStation(PeerListener);

impl Stored for SavedStation {
    const FORMAT: u32 = 1;
}

pub struct Saved {
    folder: PathBuf,
    station: PathBuf,
    boot_id: Option<String>,
}

impl Saved {
    pub fn new(home: &ProxyDir) -> Self {
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        Self {
            folder: home.routes(),
            station: home.station(),
            boot_id: boot_id.ok().map(|id| id.trim().to_owned()),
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
                        route.relay.iter_mut().for_each(|relay| relay.ports.clear());
                        route.trial.iter_mut().for_each(|trial| trial.targets.clear());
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
        let write = move || {
            cutover_state::private_dir(&folder)?;
            store::write(&path, &saved)
        };
        if let Err(error) = off_thread(write).await {
            tracing::error!("failed to save the route of {service}: {error}");
            self.remove(&service).await;
        }
    }

    pub async fn remove(&self, service: &ServiceName) {
        let path = self.path(service);
        if let Err(error) = off_thread(move || store::remove(&path)).await {
            tracing::error!("failed to remove the saved route of {service}: {error}");
        }
    }

    /// The agent sends it again, so one that cannot be read is as good as none.
    pub fn station(&self) -> Option<PeerListener> {
        let read = store::read::<SavedStation>(&self.station);
        Some(read.inspect_err(|error| tracing::error!("{error}")).ok()??.0)
    }

    pub async fn save_station(&self, station: Option<PeerListener>) {
        let path = self.station.clone();
        let write = move || match station {
            Some(station) => store::write(&path, &SavedStation(station)),
            None => store::remove(&path),
        };
        if let Err(error) = off_thread(write).await {
            tracing::error!("failed to save the port for other hosts: {error}");
        }
    }

    fn path(&self, service: &ServiceName) -> PathBuf {
        self.folder.join(format!("{service}.json"))
    }
}

/// The calling thread also accepts connections, which must not wait for the disk.
async fn off_thread(work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    spawn_blocking(work).await?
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
    fn every_stored_station_opens() {
        cutover_testkit::stored::assert_formats::<SavedStation>(&[include_str!(
            "../../samples/station.1.json"
        )]);
    }
}
