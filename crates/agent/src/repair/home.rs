//! Keeps the agent's folders, lock and sockets in place, and accepts its connections.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use cutover_state::{StateDir, open_lock, private_dir, socket};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::carry_over;
use crate::agent::Agent;
use crate::rpc::session;
use crate::telemetry::events::EventKind;
use crate::{locked, peers};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Acceptor = AbortOnDropHandle<()>;

pub struct Home {
    pub dir: StateDir,
    /// None where the file is missing, and cannot be created.
    lock: Option<File>,
    acceptors: Vec<Acceptor>,
    spare: Option<Acceptor>,
}

impl Home {
    /// None if another agent runs. A disk that is full or read-only must not keep this one from looking
    /// after what runs, so nothing else fails it.
    pub fn claim(dir: StateDir) -> Option<Self> {
        let mut home = Self { dir, lock: None, acceptors: Vec::new(), spare: None };
        home.create_folders().unwrap_or_else(|error| tracing::warn!("{error}"));
        home.take_lock().then_some(home)
    }

    fn create_folders(&self) -> io::Result<()> {
        let dir = &self.dir;
        let folders = [dir.services(), dir.journal(), dir.runtime(), dir.proxy().routes()];
        folders.iter().try_for_each(|folder| private_dir(folder))
    }

    fn has_lock(&self) -> bool {
        let own = self.lock.as_ref().and_then(|file| file.metadata().ok());
        own.zip(self.dir.agent_lock().metadata().ok())
            .is_some_and(|(own, found)| own.ino() == found.ino())
    }

    /// False if another agent has it.
    fn take_lock(&mut self) -> bool {
        if self.has_lock() {
            return true;
        }
        self.lock = open_lock(&self.dir.agent_lock()).ok();
        let taken = self.lock.as_ref().map(File::try_lock);
        if matches!(taken, Some(Err(TryLockError::WouldBlock))) {
            return false;
        }
        let version = self.dir.version();
        let written = fs_err::write(&version, env!("CARGO_PKG_VERSION"))
            .and_then(|()| fs_err::set_permissions(&version, Permissions::from_mode(0o644)));
        if let (Err(error), Some(_)) = (written, &self.lock) {
            tracing::warn!("{error}");
        }
        true
    }

    fn is_whole(&self) -> bool {
        let dir = &self.dir;
        let paths =
            [dir.agent_socket(), dir.proxy().agent_peer_socket(), dir.journal(), dir.runtime()];
        !self.acceptors.is_empty() && self.has_lock() && paths.iter().all(|path| path.exists())
    }

    /// Returns when another agent must take over. `engine_socket` is there if it runs in a container.
    pub async fn serve(
        mut self,
        agent: &Arc<Agent>,
        engine_socket: Option<&Path>,
    ) -> Result<(), Failure> {
        self.open(agent, engine_socket);
        let mut was_whole = true;
        loop {
            sleep(CHECK_INTERVAL).await;
            let is_whole = self.is_whole();
            // Only at the second look, so that an `rm -r` that is under way can end.
            if std::mem::replace(&mut was_whole, is_whole) || is_whole {
                continue;
            }
            if self.dir.is_stale_mount() {
                match carry_over::to_new_home(agent).await {
                    Ok(()) => return Ok(()),
                    Err(failure) => self.report(agent, Some(failure)),
                }
                continue;
            }
            self.create_folders().ok();
            if !self.take_lock() {
                return Ok(());
            }
            agent.installation.restore_own_files().ok();
            self.open(agent, engine_socket);
            if self.is_whole() {
                let message = "the agent's folders, lock and sockets are made again";
                agent.services.deps.events.note(EventKind::Agent, None, message);
                agent.files_are_due.notify_one();
            }
        }
    }

    fn open(&mut self, agent: &Arc<Agent>, engine_socket: Option<&Path>) {
        let failure = self.listen(agent, engine_socket).err().map(Failure::from);
        if failure.is_none() {
            if self.spare.take().is_some() {
                std::fs::remove_file(StateDir::SPARE_SOCKET).ok();
            }
        } else if self.spare.is_none() && engine_socket.is_some() {
            let listener = socket::listen(Path::new(StateDir::SPARE_SOCKET));
            self.spare = listener.ok().map(|listener| accept(listener, agent, session::serve));
        }
        self.report(agent, failure);
    }

    fn listen(&mut self, agent: &Arc<Agent>, engine_socket: Option<&Path>) -> io::Result<()> {
        let path = self.dir.agent_socket();
        let peer_socket = socket::listen(&self.dir.proxy().agent_peer_socket())?;
        let listener = socket::listen(&path)?;
        if let Some(engine) = engine_socket.and_then(|own| own.metadata().ok()) {
            // Whoever may use the engine may use the agent, and nobody else.
            std::os::unix::fs::chown(&path, Some(engine.uid()), Some(engine.gid()))?;
            fs_err::set_permissions(&path, Permissions::from_mode(engine.mode() & 0o666))?;
        }
        self.acceptors = vec![
            accept(listener, agent, session::serve),
            accept(peer_socket, agent, peers::server::answer),
        ];
        Ok(())
    }

    fn report(&self, agent: &Agent, cause: Option<Failure>) {
        let failure = cause.map(|cause| {
            let message = format!("{} cannot be written: {cause}", self.dir.path().display());
            Failure::reported(Code::StateDamaged, message)
        });
        let before = std::mem::replace(&mut *locked(&agent.home_failure), failure.clone());
        if let (None, Some(failure)) = (before, failure) {
            tracing::warn!("{failure}");
        }
    }
}

fn accept<F: Future<Output: Send> + Send + 'static>(
    listener: UnixListener,
    agent: &Arc<Agent>,
    serve: impl Fn(Arc<Agent>, UnixStream) -> F + Send + 'static,
) -> Acceptor {
    let agent = agent.clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(serve(agent.clone(), stream))),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }))
}
