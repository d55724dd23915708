//! Chooses the engine and the state folder for a user's containers.

use std::path::{Path, PathBuf};

use cutover_protocol::{Code, Failure};
use cutover_spec::Engine;
use cutover_state::StateDir;

use crate::docker::{self, engine_of};

/// The place of an installation for containers, whether or not it is there yet.
#[derive(Debug, Clone)]
pub struct InstallLocation {
    pub home: StateDir,
    pub engine: Engine,
}

impl InstallLocation {
    /// Docker's state is shared by all who may use it. Podman is each user's own.
    pub fn of(own_folder: &Path, engine: Engine) -> Self {
        let is_moved = std::env::var_os("CUTOVER_HOME").is_some_and(|path| !path.is_empty());
        let is_rootless = engine == Engine::Podman && !rustix::process::geteuid().is_root();
        let path: PathBuf = if is_moved || is_rootless {
            own_folder.join("engine")
        } else {
            StateDir::SHARED.into()
        };
        Self { home: StateDir::new(path), engine }
    }

    pub fn is_installed(&self) -> bool {
        self.home.is_installed() && engine_of(&self.home) == self.engine
    }

    /// This user's installations, starting with the requested engine's. `own_folder` is the folder
    /// that holds `bin`.
    pub fn installed(own_folder: &Path, requested: Option<Engine>) -> impl Iterator<Item = Self> {
        let order = match requested {
            Some(Engine::Docker) => [Engine::Docker, Engine::Podman],
            _ => [Engine::Podman, Engine::Docker],
        };
        order.map(|engine| Self::of(own_folder, engine)).into_iter().filter(Self::is_installed)
    }

    /// The one that a deploy uses. An installation never changes its engine, because its volumes
    /// would stay behind. Nothing is changed.
    pub async fn find(own_folder: &Path, requested: Option<Engine>) -> Result<Self, Failure> {
        let location = match (requested, Self::installed(own_folder, requested).next()) {
            (Some(engine), _) => Self::of(own_folder, engine),
            (None, Some(location)) => location,
            (None, None) if has_program("podman") && !has_docker().await => {
                Self::of(own_folder, Engine::Podman)
            }
            (None, None) => Self::of(own_folder, Engine::Docker),
        };
        let other = match location.engine {
            Engine::Docker => Self::of(own_folder, Engine::Podman),
            Engine::Podman => Self::of(own_folder, Engine::Docker),
        };
        let is_taken = match other.engine {
            _ if location.is_installed() => false,
            _ if location.home.is_installed() => true,
            Engine::Podman => other.is_installed(),
            // Another user's installation on Docker is no concern of one who may not use Docker.
            Engine::Docker => {
                other.is_installed() && docker::engine_at(&docker::docker_socket()).await.is_some()
            }
        };
        if is_taken {
            let (used, wanted) = (other.engine, location.engine);
            let message = format!("cutover runs on {used} on this host, and not on {wanted}");
            return Err(Failure::new(Code::UnsupportedHost, message).hint(format!(
                "write `runtime: {}`; to move to {wanted}, back up the accessories and run \
                 `cutover host reset` first",
                used.program()
            )));
        }
        Ok(location)
    }
}

pub(crate) fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(name).is_file())
}

/// A Docker that is stopped, or closed to this user, is still the host's engine. Podman's stand-in
/// at Docker's socket is not.
async fn has_docker() -> bool {
    let socket = docker::docker_socket();
    match docker::engine_at(&socket).await {
        Some(engine) => engine == Engine::Docker,
        None if std::fs::read_link(&socket).is_ok_and(|to| to.ends_with("podman.sock")) => false,
        None => {
            socket.exists()
                || std::env::var_os("DOCKER_HOST").is_some()
                || has_program("dockerd")
                || Path::new("/usr/sbin/dockerd").exists()
        }
    }
}
