//! Names the files and folders of one installation.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files::{if_exists, remove_dir};

/// The folder of one installation: one agent, one proxy and their state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// The home of a host's containers where `CUTOVER_HOME` is not set. It belongs to no user, so
    /// that all who may use the engine share its locks and history.
    pub const SHARED: &str = "/var/lib/cutover";

    /// Where an agent in a container listens while it cannot in its home. It is the container's own.
    pub const SPARE_SOCKET: &str = "/dev/shm/agent.sock";

    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Tells this installation's containers, networks and units from those of another on the same
    /// machine. The shared one has none.
    pub fn mark(&self) -> Option<String> {
        (self.0 != Path::new(Self::SHARED))
            .then(|| blake3::hash(self.0.as_os_str().as_encoded_bytes()).to_hex()[..8].to_owned())
    }

    /// `name`, made unique to this installation.
    pub fn marked(&self, name: &str) -> String {
        self.mark().map_or_else(|| name.to_owned(), |mark| format!("{name}.{mark}"))
    }

    pub fn agent_socket(&self) -> PathBuf {
        self.0.join("agent.sock")
    }

    /// Locked by the running agent.
    pub fn agent_lock(&self) -> PathBuf {
        self.0.join("agent.lock")
    }

    /// The version of the agent that ran last, for all to read.
    pub fn version(&self) -> PathBuf {
        self.0.join("version")
    }

    /// One state file for each service.
    pub fn services(&self) -> PathBuf {
        self.0.join("services")
    }

    /// The host's event log.
    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    /// One folder for each service's output.
    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// The ACME account's key, and the certificates that were ordered with it.
    pub fn acme(&self) -> PathBuf {
        self.0.join("acme")
    }

    /// Whether the host is drained, its peer configuration, and its certificate for etcd.
    pub fn pool(&self) -> PathBuf {
        self.0.join("pool")
    }

    /// One file for each group with redirected volumes, accessories or a takeover.
    pub fn groups(&self) -> PathBuf {
        self.0.join("groups")
    }

    /// The runtime's own state.
    pub fn runtime(&self) -> PathBuf {
        self.0.join("runtime")
    }

    /// The files of the Podman API service. The folder exists only if the engine is Podman.
    pub fn podman(&self) -> PathBuf {
        self.0.join("podman")
    }

    pub fn proxy(&self) -> ProxyDir {
        ProxyDir(self.0.join("proxy"))
    }

    /// What no process but the agent writes, and no deploy could make again.
    pub fn agent_files(&self) -> Vec<PathBuf> {
        let [placed, pulled] = ["placed", "pulled.json"].map(|name| self.runtime().join(name));
        vec![self.services(), self.groups(), self.pool(), self.acme(), placed, pulled]
    }

    /// Whether this is a container's mount of a folder that was removed. Nothing can be created in it,
    /// and it never shows a new folder of that name.
    pub fn is_stale_mount(&self) -> bool {
        self.0.metadata().is_ok_and(|folder| folder.nlink() == 0)
    }

    pub fn is_installed(&self) -> bool {
        self.agent_lock().exists() || self.runtime().exists()
    }

    /// Removes cutover's files by name, so that a home in a folder of the user's loses nothing else.
    pub fn remove(&self) -> io::Result<()> {
        for folder in [
            self.services(),
            self.journal(),
            self.logs(),
            self.acme(),
            self.pool(),
            self.groups(),
            self.proxy().0,
            self.runtime(),
            self.podman(),
        ] {
            remove_dir(&folder)?;
        }
        for file in [self.agent_socket(), self.version(), self.agent_lock()] {
            if_exists(fs_err::remove_file(file))?;
        }
        std::fs::remove_dir(&self.0).ok();
        Ok(())
    }
}

/// The only folder that the proxy sees. Its only secrets are the keys of the certificates.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProxyDir(PathBuf);

impl ProxyDir {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// See [`StateDir::is_stale_mount`].
    pub fn is_in_stale_mount(&self) -> bool {
        self.0.parent().is_some_and(|home| StateDir::new(home).is_stale_mount())
    }

    /// One file for each service's route.
    pub fn routes(&self) -> PathBuf {
        self.0.join("routes")
    }

    /// The settings of the port for other hosts.
    pub fn peer_listener(&self) -> PathBuf {
        self.0.join("station.json")
    }

    /// The socket on which the agent takes the calls of other hosts' agents.
    pub fn agent_peer_socket(&self) -> PathBuf {
        self.0.join("agent.peers")
    }

    /// A service's access log: the older file, and the one that is being written.
    pub fn access_log(&self, service: &str) -> [PathBuf; 2] {
        ["old", "log"].map(|ending| self.0.join("access").join(format!("{service}.{ending}")))
    }

    /// A service's static files, in one folder for each set.
    pub fn assets(&self, service: &str) -> PathBuf {
        self.0.join("assets").join(service)
    }

    /// The folder of a group's gateway.
    pub fn gateway(&self, group: &str) -> PathBuf {
        self.0.join("gateways").join(group)
    }

    pub fn gateway_socket(&self, group: &str) -> PathBuf {
        self.gateway(group).join("gateway.sock")
    }

    /// The control socket of the proxy of one build. During an upgrade two builds run.
    pub fn socket(&self, build: &str) -> PathBuf {
        self.0.join(format!("{build}.sock"))
    }

    /// Locked by the running proxy of one build.
    pub fn lock(&self, build: &str) -> PathBuf {
        self.0.join(format!("{build}.lock"))
    }

    /// The builds that have a control socket here, running or not.
    pub fn builds(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".sock")?.to_owned()))
            .collect()
    }
}
