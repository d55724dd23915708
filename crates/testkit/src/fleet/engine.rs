//! Selects the container engine of a fleet's hosts: Docker, Podman or rootless Podman.

use super::Host;
use crate::until;

/// On a Podman host `docker` is another name for `podman`, so that a test reads the same on both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Docker,
    Podman,
    /// That of the user `guest`. Root's `docker` leads there.
    RootlessPodman,
}

impl Engine {
    /// That of every test that names none.
    pub fn chosen() -> Self {
        let word = std::env::var("CUTOVER_TEST_ENGINE").unwrap_or("docker".to_owned());
        let engine = [Self::Docker, Self::Podman, Self::RootlessPodman]
            .into_iter()
            .find(|it| it.word() == word);
        engine.unwrap_or_else(|| panic!("CUTOVER_TEST_ENGINE cannot be {word}"))
    }

    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::RootlessPodman => "rootless",
        }
    }

    /// A command that prints the events so far, and ends.
    pub fn past_events(self) -> &'static str {
        match self {
            Self::Docker => "docker events --since 1 --until $(date +%s)",
            _ => "docker events --since 1 --stream=false",
        }
    }

    /// Who deploys.
    pub fn user(self) -> &'static str {
        if self == Self::RootlessPodman { "guest" } else { "root" }
    }
}

impl Host {
    /// For Podman this is the line that cutover asks of a host without systemd.
    pub fn start_engine(&self) {
        if self.engine != Engine::Docker {
            let (user, folder) = (self.engine.user(), self.podman_folder());
            self.run(&format!("setsid runuser -u {user} sh {folder}/serve.sh >/dev/null 2>&1 &"));
            return;
        }
        // The engine accepts early, and answers once it is up.
        self.run(
            "rm -f /run/docker.sock
             setsid dockerd >>/var/log/dockerd.log 2>&1 & echo $! >/run/engine.pid
             until [ -S /run/docker.sock ] && docker version >/dev/null 2>&1; do
               kill -0 $! || { tail /var/log/dockerd.log; exit 1; }
               sleep 0.05
             done",
        );
    }

    /// Its containers end too.
    pub fn stop_engine(&self) {
        let pid = self.run(&match self.engine {
            Engine::Docker => "cat /run/engine.pid".to_owned(),
            // Nothing runs before the first deploy.
            _ if !self.file(&self.podman_folder()).exists() => return,
            _ => format!("cat {}/pid", self.podman_folder()),
        });
        self.run(&format!("kill {pid}"));
        until("the engine ends", || self.sh(&format!("kill -0 {pid}")).code != Some(0));
        if self.engine != Engine::Docker {
            until("the containers end", || self.run("docker stop -a >&2; docker ps -q").is_empty());
        }
    }

    /// Docker's containers run on, until its next start ends them.
    pub fn kill_engine(&self) {
        let pid = self.run("cat /run/engine.pid");
        self.run(&format!("kill -KILL {pid}"));
        until("the engine ends", || self.sh(&format!("kill -0 {pid}")).code != Some(0));
    }

    pub fn restart_engine(&self) {
        self.stop_engine();
        self.start_engine();
    }

    /// The folder of cutover's state.
    pub fn state(&self) -> &'static str {
        match self.engine {
            Engine::RootlessPodman => "/home/guest/.local/share/cutover/engine",
            _ => "/var/lib/cutover",
        }
    }

    /// Like [`Self::run`], with users' numbers as a container sees them. It takes no `'`.
    #[track_caller]
    pub fn run_as_in_a_container(&self, script: &str) -> String {
        match self.engine {
            Engine::RootlessPodman => self.run(&format!("docker unshare sh -ec '{script}'")),
            _ => self.run(script),
        }
    }

    fn podman_folder(&self) -> String {
        format!("{}/podman", self.state())
    }
}
