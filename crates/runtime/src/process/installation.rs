//! Installs, replaces and removes the agent and the proxy as detached processes.

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Network, StopSpec};
use cutover_state::{private_dir, socket};
use futures_util::future;
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::Processes;
use super::folder::inherited;
use crate::file_copies::FileCopies;
use crate::installation::copy_is_gone;
use crate::secret_files::{self, Readers};
use crate::{Installation, Launch, Runtime, systemd};

/// Past this size a log of cutover's own starts afresh with its process.
const MAX_LOG: u64 = 1 << 20;

/// Kills the process that listens at a socket, and waits until it has gone.
async fn kill_listener(path: &Path) {
    let Ok(mut stream) = socket::connect(path).await else { return };
    if let Some(pid) = stream.peer_cred().ok().and_then(|peer| Pid::from_raw(peer.pid()?)) {
        rustix::process::kill_process(pid, Signal::KILL).ok();
        tokio::time::timeout(Duration::from_secs(5), stream.read_u8()).await.ok();
    }
}

impl Processes {
    fn log_of(&self, component: &str) -> PathBuf {
        self.home.runtime().join(format!("{component}.log"))
    }

    fn last_log_lines(&self, component: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.log_of(component)).unwrap_or_default();
        let lines: Vec<_> = log.lines().map(str::to_owned).collect();
        lines[lines.len().saturating_sub(5)..].to_vec()
    }

    fn spawn(&self, component: &str, arguments: &[&Path]) -> Result<(), Failure> {
        let path = self.log_of(component);
        if path.metadata().is_ok_and(|log| log.len() > MAX_LOG) {
            fs_err::remove_file(&path)?;
        }
        let log = std::fs::OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
        let mut command = Command::new(self.bundle.launcher());
        command.arg(component).args(arguments).current_dir("/").env_clear().envs(inherited());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()?;
        Ok(())
    }

    /// A link to the bundle that the agent runs from, which must not be pruned.
    pub fn bundle_link(&self) -> PathBuf {
        self.home.runtime().join("bundle")
    }
}

#[async_trait]
impl Installation for Processes {
    async fn start_agent(&self) -> Result<(), Failure> {
        private_dir(&self.home.runtime())?;
        // Two commands may install at once, and neither may kill the other's agent.
        let lock = fs_err::File::create(self.home.runtime().join("install.lock"))?.into_parts().0;
        lock.lock()?;
        if std::fs::read_link(self.bundle_link()).ok().as_ref() != Some(&self.bundle.folder) {
            kill_listener(&self.home.agent_socket()).await;
            std::fs::remove_file(self.bundle_link()).ok();
            fs_err::os::unix::fs::symlink(&self.bundle.folder, self.bundle_link())?;
        }
        let command = [
            &self.bundle.launcher(),
            Path::new("agent"),
            self.home.path(),
            Path::new("--processes"),
        ];
        if systemd::install(&self.home, "agent", &command).await {
            return Ok(());
        }
        self.spawn("agent", &command[2..])
    }

    async fn kill_agent(&self) -> Result<(), Failure> {
        kill_listener(&self.home.agent_socket()).await;
        Ok(())
    }

    fn restore_own_files(&self) -> Result<(), Failure> {
        if !self.bundle_link().is_symlink() {
            fs_err::os::unix::fs::symlink(&self.bundle.folder, self.bundle_link())?;
        }
        Ok(())
    }

    /// A process finds its files by their paths, so it sees new ones.
    fn restore_replica_files(&self, launch: &Launch) -> Result<bool, Failure> {
        let secrets = self.folder(&launch.name).secrets();
        secret_files::restore(&secrets, &launch.template, Readers::Owner)?;
        let copies = FileCopies::of(&self.home, &launch.service);
        if launch.image.as_ref().is_some_and(|copy| copies.find(&copy.id).is_none()) {
            return Err(copy_is_gone("the app's folder"));
        }
        Ok(false)
    }

    async fn agent_log(&self) -> Vec<String> {
        systemd::log(&self.home, "agent").await.unwrap_or_else(|| self.last_log_lines("agent"))
    }

    async fn proxy_log(&self) -> Vec<String> {
        self.last_log_lines("proxy")
    }

    async fn start_proxy(&self) -> Result<(), Failure> {
        self.spawn("proxy", &[self.home.proxy().path()])
    }

    async fn remove_proxy(&self, build: &str) -> Result<(), Failure> {
        kill_listener(&self.home.proxy().socket(build)).await;
        Ok(())
    }

    async fn start_gateway(&self, network: &Network, _: bool) -> Result<(), Failure> {
        let message = format!("the processes of {network} have no network of their own");
        Err(Failure::new(Code::Internal, message))
    }

    async fn remove_gateway(&self, _: &Network) -> Result<(), Failure> {
        Ok(())
    }

    async fn remove_all(&self) -> Result<(), Failure> {
        systemd::remove(&self.home, "agent").await;
        kill_listener(&self.home.agent_socket()).await;
        for build in self.home.proxy().builds() {
            self.remove_proxy(&build).await?;
        }
        let names = self.names();
        future::try_join_all(names.iter().map(|name| async {
            self.stop(name, StopSpec { signal: None, timeout: Duration::from_secs(10) }).await?;
            self.remove(name).await
        }))
        .await?;
        Ok(self.home.remove()?)
    }
}
