//! Starts the agent's process, and accepts its connections.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_runtime::docker::Docker;
use cutover_runtime::process::{self, Processes};
use cutover_runtime::{Bundle, Installation, Runtime, StagingArea};
use cutover_spec::RuntimeKind;
use cutover_state::{StateDir, private_dir, socket};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::Instant;

use crate::agent::Agent;
use crate::rpc::session;
use crate::telemetry::health;
use crate::{failover, peers, takeover};

const ENGINE_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_LINGER: Duration = Duration::from_secs(20);

/// Runs the agent of a home, unless one runs already. It returns when it has lost its runtime, to be
/// started afresh.
pub async fn run(home: StateDir, kind: RuntimeKind) -> Result<(), Failure> {
    let bundle = Bundle::of_this_process()?;
    for folder in [home.services(), home.journal(), home.runtime(), home.proxy().routes()] {
        private_dir(&folder)?;
    }
    let sole = fs_err::File::create(home.agent_lock())?.into_parts().0;
    if sole.try_lock().is_err() {
        return Ok(());
    }
    record_version(&home);
    StagingArea::clear_all(&home);
    match kind {
        RuntimeKind::Docker => {
            let docker = Arc::new(reach_engine(&home, &bundle).await?);
            docker.remove_one_offs().await.unwrap_or_else(|failure| tracing::warn!("{failure}"));
            let engine_socket = docker.socket().to_owned();
            serve(&home, bundle.build, docker, Some(&engine_socket)).await
        }
        RuntimeKind::Process => {
            process::detach();
            let processes = Arc::new(Processes::new(home.clone(), bundle.clone()));
            processes.remove_one_offs().unwrap_or_else(|failure| tracing::warn!("{failure}"));
            serve(&home, bundle.build, processes, None).await
        }
    }
}

/// Keeps the container of an agent that has ended alive while Docker is down. Docker hears late of an
/// exit that it has missed, takes that for the end of the container's next run, and loses track of it.
/// A Docker that returns ends the container itself, unless it has `live-restore`.
pub async fn linger(home: StateDir) -> Result<(), Failure> {
    let bundle = Bundle::of_this_process()?;
    let engine_returns = async {
        while Docker::is_down(&home, &bundle).await {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(LONGEST_LINGER, engine_returns).await.ok();
    Ok(())
}

/// Podman starts an agent beside its API, and restarts one that has ended without any pause.
async fn reach_engine(home: &StateDir, bundle: &Bundle) -> Result<Docker, Failure> {
    let deadline = Instant::now() + ENGINE_TIMEOUT;
    loop {
        match Docker::connect(home.clone(), bundle.clone()).await {
            Err(_) if Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            other => return other,
        }
    }
}

/// A full disk must not keep the agent from looking after what runs.
fn record_version(home: &StateDir) {
    let written = fs_err::write(home.version(), env!("CARGO_PKG_VERSION"))
        .and_then(|()| fs_err::set_permissions(home.version(), Permissions::from_mode(0o644)));
    if let Err(error) = written {
        tracing::warn!("{error}");
    }
}

async fn serve<R: Runtime + Installation + 'static>(
    home: &StateDir,
    build: String,
    runtime: Arc<R>,
    engine_socket: Option<&Path>,
) -> Result<(), Failure> {
    let changes = runtime.watch();
    let agent =
        Agent::start(home, build, runtime, Arc::new(home.proxy()), jiff::Timestamp::now).await?;

    let listener = socket::listen(&home.agent_socket())?;
    if let Some(engine_socket) = engine_socket {
        // Whoever may use the engine may use the agent, and nobody else.
        let engine = fs_err::metadata(engine_socket)?;
        std::os::unix::fs::chown(home.agent_socket(), Some(engine.uid()), Some(engine.gid()))?;
        fs_err::set_permissions(
            home.agent_socket(),
            Permissions::from_mode(engine.mode() & 0o666),
        )?;
    }
    let peer_socket = socket::listen(&home.proxy().agent_peer_socket())?;
    let (services, deps) = (&agent.services, &agent.services.deps);
    let recovering = agent.clone();
    tokio::spawn(async move { takeover::finish_interrupted(&recovering).await });
    tokio::select! {
        () = accept(listener, |stream| session::serve(agent.clone(), stream)) => Ok(()),
        () = accept(peer_socket, |stream| peers::server::answer(agent.clone(), stream)) => Ok(()),
        () = peers::directory::maintain(services) => Ok(()),
        () = failover::run(&agent) => Ok(()),
        () = agent.supervise_proxy() => Ok(()),
        () = deps.certificates.renew(&deps.peers) => Ok(()),
        () = agent.sampler.run(services) => Ok(()),
        () = health::run(services, deps.runtime.engine_health()) => Ok(()),
        lost = services.observe(changes) => Err(lost),
    }
}

async fn accept<F: Future<Output: Send> + Send + 'static>(
    listener: UnixListener,
    serve: impl Fn(UnixStream) -> F,
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(stream))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
