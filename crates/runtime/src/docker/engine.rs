//! Connects to the engine, and turns its errors into messages for users.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bollard::errors::Error;
use bollard::models::SystemInfo;
use cutover_protocol::{Code, Failure};
use cutover_spec::Engine;
use cutover_state::StateDir;
use tokio::sync::{Mutex, OnceCell, RwLock};

use super::host_dns::HostDns;
use super::images::KnownImages;
use crate::Bundle;
use crate::ports::Ports;

pub(super) const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const CALL_TIMEOUT_SECONDS: u64 = 120;

pub struct Docker {
    pub(super) api: bollard::Docker,
    pub(super) engine: Engine,
    pub(super) socket: PathBuf,
    pub(super) home: StateDir,
    pub(super) bundle: Bundle,
    pub(super) host_dns: HostDns,
    info: OnceCell<SystemInfo>,
    podman_info: OnceCell<cutover_protocol::podman::Info>,
    /// Whether the daemon's own `log-opts` have a `max-size`.
    pub(super) has_bounded_logs: OnceCell<bool>,
    /// Held from finding an image to pinning it, and while images are removed.
    pub(super) image_lock: Mutex<()>,
    pub(super) known_images: std::sync::Mutex<KnownImages>,
    /// Held while a network is created, because the engine allows two with one name.
    pub(super) network_lock: Mutex<()>,
    /// Held for reading from writing a container's secret files until the container exists, so that
    /// no sweep removes them.
    pub(super) secrets_lock: RwLock<()>,
    /// Held while files of a project are placed in a volume, which members may share.
    pub(super) placement_lock: Mutex<()>,
    pub(super) ports: std::sync::Mutex<Ports>,
}

/// Where Docker listens.
pub fn docker_socket() -> PathBuf {
    let named = std::env::var("DOCKER_HOST").unwrap_or_default();
    named.strip_prefix("unix://").unwrap_or(DEFAULT_SOCKET).into()
}

/// Where an installation's own Podman API service listens.
pub fn podman_socket(home: &StateDir) -> PathBuf {
    home.podman().join("api.sock")
}

/// The engine that an installation runs on.
pub fn engine_of(home: &StateDir) -> Engine {
    if home.podman().exists() { Engine::Podman } else { Engine::Docker }
}

impl Docker {
    /// Finds the engine of this machine, and says exactly why it cannot be used.
    pub async fn connect(home: StateDir, bundle: Bundle) -> Result<Self, Failure> {
        let engine = engine_of(&home);
        let path = match engine {
            Engine::Docker => docker_socket(),
            Engine::Podman => podman_socket(&home),
        };
        let socket = &*path.to_string_lossy();
        let missing =
            |what: &str| Failure::new(Code::NoEngine, format!("no container engine: {what}"));
        if let Err(error) = tokio::net::UnixStream::connect(socket).await {
            return Err(match error.kind() {
                _ if engine == Engine::Podman => missing("cutover's Podman service is not running")
                    .hint("`cutover start` or a deploy starts it; it needs systemd, or a line in the host's init, to start at boot"),
                ErrorKind::PermissionDenied => {
                    Failure::new(Code::EngineDenied, format!("this user may not use the engine at {socket}"))
                        .hint("`cutover bootstrap` adds the user to the group `docker` (`usermod -aG docker`); or connect as root")
                }
                ErrorKind::NotFound => missing(&format!("{socket} does not exist"))
                    .hint("`cutover bootstrap` installs an engine; or use `runtime: process`"),
                _ => missing(&format!("nothing answers at {socket}"))
                    .hint("start Docker on the host (`sudo systemctl start docker`)"),
            });
        }
        let api = bollard::Docker::connect_with_unix(
            socket,
            CALL_TIMEOUT_SECONDS,
            bollard::API_DEFAULT_VERSION,
        )
        .map_err(|error| missing(&error.to_string()))?;
        Ok(Self {
            api,
            engine,
            socket: socket.into(),
            home,
            bundle,
            host_dns: HostDns::new(engine),
            info: OnceCell::new(),
            podman_info: OnceCell::new(),
            has_bounded_logs: OnceCell::new(),
            image_lock: Mutex::new(()),
            known_images: std::sync::Mutex::default(),
            network_lock: Mutex::new(()),
            secrets_lock: RwLock::new(()),
            placement_lock: Mutex::new(()),
            ports: std::sync::Mutex::default(),
        })
    }

    /// Whether this is a Docker that is down. Its socket may accept all the same, where systemd holds it.
    pub async fn is_down(home: &StateDir, bundle: &Bundle) -> bool {
        engine_of(home) == Engine::Docker
            && match Self::connect(home.clone(), bundle.clone()).await {
                Ok(docker) => docker.api.ping().await.is_err(),
                Err(_) => true,
            }
    }

    /// Fails if Docker hangs. One that is down is reported by whatever needs it.
    pub async fn refuse_silent() -> Result<(), Failure> {
        let socket = docker_socket();
        if !super::is_silent(&socket).await {
            return Ok(());
        }
        let message = format!("the engine does not answer at {}", socket.display());
        Err(Failure::new(Code::Engine, message)
            .hint("what runs goes on serving; restart Docker (`sudo systemctl restart docker`)"))
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub(super) async fn info(&self) -> Result<&SystemInfo, Failure> {
        let ask = || async { self.unless_silent(self.api.info()).await.flatten() };
        self.info.get_or_try_init(ask).await.map_err(engine_error("describe itself"))
    }

    /// The facts that Podman 4 reports only through its own API.
    pub(super) async fn podman_info(&self) -> Result<&cutover_protocol::podman::Info, Failure> {
        let ask = || self.call("/v4.0.0/libpod/info", None);
        self.podman_info.get_or_try_init(ask).await.map_err(engine_error("describe itself"))
    }
}

pub(super) fn error_text(error: Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => message,
        // These quote the answer, and a container's description holds its secrets.
        Error::JsonDataError { .. } | Error::JsonSerdeError { .. } => {
            "its answer could not be read".to_owned()
        }
        Error::HyperLegacyError { err } if err.is_connect() => "it is not running".to_owned(),
        Error::HyperLegacyError { .. } => "it closed the connection".to_owned(),
        Error::RequestTimeoutError => "the engine does not answer".to_owned(),
        other => other.to_string(),
    }
}

/// Maps an error to the message "the engine could not <verb>".
pub(super) fn engine_error(verb: impl std::fmt::Display) -> impl FnOnce(Error) -> Failure {
    move |error| {
        Failure::reported(
            Code::Engine,
            format!("the engine could not {verb}: {}", error_text(error)),
        )
    }
}

pub(super) fn has_status(error: &Error, status: u16) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code, .. } if *status_code == status)
}

/// Podman before 5 has no status for it.
pub(super) fn is_name_taken(error: &Error) -> bool {
    has_status(error, 409) || error.to_string().contains("that name is already in use")
}

/// Turns "not found" into `None`.
pub(super) fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if has_status(&error, 404) => Ok(None),
        // Podman's answer for a container that was removed during the call.
        Err(Error::DockerResponseServerError { message, .. })
            if message.ends_with("no such container")
                || message.ends_with("container has already been removed") =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}
