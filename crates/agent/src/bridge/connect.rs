//! Finds, starts or upgrades the agent, and joins it to standard input and output.
//!
//! For the steps of hooks, the bridge is the runner itself.

use std::io::Write;
use std::path::{Path, PathBuf};

use cutover_protocol::agent::{Ping, Retire, SetHome};
use cutover_protocol::bridge::{Access, BridgeHello, BridgeRequest, MARKER};
use cutover_protocol::{Code, Failure, Progress, lines};
use cutover_runtime::docker::Docker;
use cutover_runtime::process::Processes;
use cutover_runtime::{Bundle, InstallLocation, Installation, podman};
use cutover_spec::{Engine, RuntimeKind};
use cutover_state::StateDir;
use tokio::net::UnixStream;

use super::calls::{Found, ask, connect, find, start};
use crate::upgrade::replacement::{await_other_upgrade, check_proxy, refuse_downgrade};

/// Other operators' builds stay, so that they need not be uploaded each time.
const KEPT_BUNDLES: usize = 3;

/// An install goes on when the CLI has gone, so a closed output is no error.
pub(crate) fn send_hello(hello: &BridgeHello) {
    if let Ok(line) = lines::encode(hello) {
        std::io::stdout().write_all(&line).ok();
    }
}

pub async fn run(request: BridgeRequest) -> Result<(), Failure> {
    let bridge = Bridge { bundle: Bundle::of_this_process()? };
    writeln!(std::io::stdout(), "\n{MARKER}").ok();
    let opened = match request.access {
        Access::Reset => bridge.reset(request.engine).await.map(|()| None),
        Access::Steps | Access::Undos => {
            bridge.remove_bundles(KEPT_BUNDLES);
            send_hello(&BridgeHello::Ready);
            cutover_hooks::serve(&bridge.undo_folder(), tokio::io::stdin(), tokio::io::stdout())
                .await;
            return Ok(());
        }
        _ => bridge.open(request).await,
    };
    match opened {
        Err(failure) => send_hello(&BridgeHello::Failed(failure)),
        Ok(None) => send_hello(&BridgeHello::Absent),
        Ok(Some(mut agent)) => {
            let home = std::env::home_dir();
            if let Some(path) = home.as_deref().and_then(Path::to_str) {
                // An agent of an earlier release refuses this, and has no use for it.
                ask(&mut agent, SetHome { path: path.to_owned() }).await;
            }
            send_hello(&BridgeHello::Ready);
            let (mut from_agent, mut to_agent) = agent.split();
            // Each read is a trip to another thread, and a whole image may come this way.
            let mut input = tokio::io::BufReader::with_capacity(256 << 10, tokio::io::stdin());
            let mut output = tokio::io::stdout();
            tokio::select! {
                _ = tokio::io::copy_buf(&mut input, &mut to_agent) => {}
                _ = tokio::io::copy(&mut from_agent, &mut output) => {}
            }
        }
    }
    Ok(())
}

/// One of a user's installations on a host.
pub(crate) enum Location {
    Containers(InstallLocation),
    Processes(StateDir),
}

impl Location {
    pub fn home(&self) -> &StateDir {
        match self {
            Self::Containers(InstallLocation { home, .. }) | Self::Processes(home) => home,
        }
    }
}

pub(crate) struct Bridge {
    pub bundle: Bundle,
}

impl Bridge {
    /// The folder of all bundles, which is `bin` in the user's own folder.
    pub fn bundles(&self) -> &Path {
        self.bundle.folder.parent().unwrap_or(&self.bundle.folder)
    }

    pub fn own_folder(&self) -> &Path {
        self.bundles().parent().unwrap_or(self.bundles())
    }

    pub fn undo_folder(&self) -> PathBuf {
        self.own_folder().join("steps")
    }

    fn process_home(&self) -> StateDir {
        StateDir::new(self.own_folder().join("processes"))
    }

    pub fn processes(&self) -> Processes {
        Processes::new(self.process_home(), self.bundle.clone())
    }

    /// None where nothing is installed, and the request installs nothing.
    async fn location(
        &self,
        BridgeRequest { access, runtime, engine, .. }: BridgeRequest,
    ) -> Result<Option<Location>, Failure> {
        let processes = Location::Processes(self.process_home());
        let is_for_deploy = access.brings_build() || access == Access::Preview;
        let candidates = match runtime {
            RuntimeKind::Process if is_for_deploy => vec![processes],
            RuntimeKind::Docker if is_for_deploy => {
                vec![Location::Containers(InstallLocation::find(self.own_folder(), engine).await?)]
            }
            _ => {
                let sites = InstallLocation::installed(self.own_folder(), engine);
                let mut all: Vec<_> = sites.map(Location::Containers).collect();
                all.insert(if runtime == RuntimeKind::Process { 0 } else { all.len() }, processes);
                all
            }
        };
        Ok(candidates
            .into_iter()
            .find(|location| access == Access::Deploy || location.home().is_installed()))
    }

    pub async fn installation(
        &self,
        location: &Location,
    ) -> Result<Box<dyn Installation>, Failure> {
        Ok(match location {
            Location::Containers(site) => {
                Box::new(Docker::connect(site.home.clone(), self.bundle.clone()).await?)
            }
            Location::Processes(_) => Box::new(self.processes()),
        })
    }

    async fn open(&self, request: BridgeRequest) -> Result<Option<UnixStream>, Failure> {
        let access = request.access;
        let brings_build = access.brings_build();
        let Some(location) = self.location(request).await? else { return Ok(None) };
        let home = location.home().clone();
        if access == Access::Join
            && connect(&home).await.is_none_or(|(_, info)| info.build != self.bundle.build)
        {
            return Ok(None);
        }
        if let Location::Containers(InstallLocation { engine: Engine::Podman, .. }) = location
            && !matches!(access, Access::Look | Access::Preview)
            && let Some(warning) = podman::Service(&home).start(request.lowest_port).await?
        {
            send_hello(&BridgeHello::Progress(Progress::HostWarning(warning)));
        }
        if let Location::Containers(InstallLocation { engine: Engine::Docker, .. }) = location
            && (brings_build || access == Access::Preview)
        {
            Docker::refuse_silent().await?;
        }
        let (found, mut retiring) = (find(&home.agent_socket()).await, None);
        let is_silent = matches!(found, Found::Silent);
        if let Found::Agent(mut agent, info) = found {
            if !brings_build {
                return Ok(Some(agent));
            }
            if info.build == self.bundle.build {
                return check_proxy(&info).map(|()| Some(agent));
            }
            refuse_downgrade(&home)?;
            if ask(&mut agent, Retire {}).await == Some(false) {
                if ask(&mut agent, Ping {}).await.is_some_and(|now| !now.is_retiring) {
                    // The busy agent refuses any setting that it does not know.
                    send_hello(&BridgeHello::Progress(Progress::UpgradePostponed));
                    return Ok(Some(agent));
                }
                await_other_upgrade(&home).await;
                return Box::pin(self.open(request)).await;
            }
            retiring = Some((agent, self.running_bundle(info.build)));
        }
        let installation = self.installation(&location).await?;
        let only_reads = matches!(access, Access::Look | Access::Preview);
        if is_silent && only_reads {
            return Err(Failure::new(Code::AgentDown, "cutover's agent does not answer").hint(
                "the proxy serves without it; one that hangs is replaced within a minute, and one \
                 that is paused by the next deploy",
            ));
        }
        if retiring.is_none()
            && let Some(path) = installation.spare_agent_socket().await
            && let Found::Agent(agent, _) = find(&path).await
        {
            if only_reads {
                return Ok(Some(agent));
            }
            let message = format!("{} cannot be written", home.path().display());
            return Err(Failure::new(Code::StateDamaged, message)
                .details(installation.agent_log().await)
                .hint("what runs is still healed; make that disk writable, or free some space"));
        }
        if access == Access::Look {
            return Err(Failure::new(Code::AgentDown, "cutover's agent is not running")
                .details(installation.agent_log().await)
                .hint("the proxy serves without it, but nothing is healed; a deploy starts it"));
        }
        refuse_downgrade(&home)?;
        if is_silent {
            installation.kill_agent().await?;
            let warning =
                Failure::new(Code::AgentDown, "the agent did not answer, and is replaced");
            send_hello(&BridgeHello::Progress(Progress::HostWarning(warning)));
        }
        let started = start(&*installation, &home).await.and_then(|(agent, info)| {
            if brings_build {
                check_proxy(&info)?;
            }
            Ok(agent)
        });
        match (started, retiring) {
            (Ok(agent), retiring) => {
                send_hello(&BridgeHello::Progress(Progress::Installed {
                    replaced: retiring.is_some(),
                }));
                self.remove_bundles(KEPT_BUNDLES);
                Ok(Some(agent))
            }
            (Err(failure), Some((_agent, bundle))) => {
                Err(Self { bundle }.restore(&location, failure).await)
            }
            (Err(failure), None) => Err(failure),
        }
    }
}
