//! What `ssh` runs on a host: it finds or starts the agent, and joins it to its own input and output.
//! For steps, it is the runner itself.

use std::io::Write;
use std::path::{Path, PathBuf};

use cutover_protocol::agent::{Ping, Retire};
use cutover_protocol::bridge::{Access, BridgeHello, BridgeRequest, MARKER};
use cutover_protocol::{Code, Failure, Progress, lines};
use cutover_runtime::docker::Docker;
use cutover_runtime::process::Processes;
use cutover_runtime::{Bundle, InstallLocation, Installation, podman};
use cutover_spec::{Engine, RuntimeKind};
use cutover_state::StateDir;
use tokio::net::UnixStream;

use super::calls::{ask, greet, start};
use crate::upgrade::replacement::{await_other_upgrade, check_proxy, refuse_downgrade};

/// Other operators' builds stay, so that they need not be uploaded each time.
const KEPT_BUNDLES: usize = 3;

/// An install goes on when the CLI has gone, so a closed output is no error.
pub(crate) fn say(opening: &BridgeHello) {
    if let Ok(line) = lines::encode(opening) {
        std::io::stdout().write_all(&line).ok();
    }
}

pub async fn run(request: BridgeRequest) -> Result<(), Failure> {
    let bridge = Bridge { bundle: Bundle::of_this_process()? };
    writeln!(std::io::stdout(), "\n{MARKER}").ok();
    let opened = match request.access {
        Access::Reset => bridge.reset(request.engine).await.map(|()| None),
        Access::Steps | Access::Debts => {
            bridge.remove_bundles(KEPT_BUNDLES);
            say(&BridgeHello::Ready);
            cutover_hooks::serve(&bridge.debts(), tokio::io::stdin(), tokio::io::stdout()).await;
            return Ok(());
        }
        _ => bridge.open(request).await,
    };
    match opened {
        Err(failure) => say(&BridgeHello::Failed(failure)),
        Ok(None) => say(&BridgeHello::Absent),
        Ok(Some(mut agent)) => {
            say(&BridgeHello::Ready);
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
pub(crate) enum Place {
    Containers(InstallLocation),
    Processes(StateDir),
}

impl Place {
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

    pub fn debts(&self) -> PathBuf {
        self.own_folder().join("steps")
    }

    fn process_home(&self) -> StateDir {
        StateDir::new(self.own_folder().join("processes"))
    }

    pub fn processes(&self) -> Processes {
        Processes::new(self.process_home(), self.bundle.clone())
    }

    /// None where nothing is installed, and the errand installs nothing.
    async fn place(
        &self,
        BridgeRequest { access, runtime, engine, .. }: BridgeRequest,
    ) -> Result<Option<Place>, Failure> {
        let processes = Place::Processes(self.process_home());
        let candidates = match (access, runtime) {
            (Access::Deploy | Access::Upgrade | Access::Preview, RuntimeKind::Process) => {
                vec![processes]
            }
            (Access::Deploy | Access::Upgrade | Access::Preview, RuntimeKind::Docker) => {
                vec![Place::Containers(InstallLocation::find(self.own_folder(), engine).await?)]
            }
            _ => {
                let sites = InstallLocation::installed(self.own_folder(), engine);
                let mut all: Vec<_> = sites.map(Place::Containers).collect();
                all.insert(if runtime == RuntimeKind::Process { 0 } else { all.len() }, processes);
                all
            }
        };
        Ok(candidates.into_iter().find(|it| access == Access::Deploy || it.home().is_installed()))
    }

    pub async fn installation(&self, place: &Place) -> Result<Box<dyn Installation>, Failure> {
        Ok(match place {
            Place::Containers(site) => {
                Box::new(Docker::connect(site.home.clone(), self.bundle.clone()).await?)
            }
            Place::Processes(_) => Box::new(self.processes()),
        })
    }

    async fn open(&self, request: BridgeRequest) -> Result<Option<UnixStream>, Failure> {
        let access = request.access;
        let brings_build = matches!(access, Access::Deploy | Access::Upgrade);
        let Some(place) = self.place(request).await? else { return Ok(None) };
        let home = place.home().clone();
        if let Place::Containers(InstallLocation { engine: Engine::Podman, .. }) = place
            && !matches!(access, Access::Look | Access::Preview)
            && let Some(warning) = podman::Service(&home).start(request.lowest_port).await?
        {
            say(&BridgeHello::Progress(Progress::HostWarning(warning)));
        }
        let mut retiring = None;
        if let Some((mut agent, greeting)) = greet(&home).await {
            if !brings_build {
                return Ok(Some(agent));
            }
            if greeting.build == self.bundle.build {
                return check_proxy(&greeting).map(|()| Some(agent));
            }
            refuse_downgrade(&home)?;
            if ask(&mut agent, Retire {}).await == Some(false) {
                if ask(&mut agent, Ping {}).await.is_some_and(|now| !now.is_retiring) {
                    // The busy agent refuses any setting that it does not know.
                    say(&BridgeHello::Progress(Progress::UpgradePostponed));
                    return Ok(Some(agent));
                }
                await_other_upgrade(&home).await;
                return Box::pin(self.open(request)).await;
            }
            retiring = Some((agent, self.running_bundle(greeting.build)));
        }
        let installation = self.installation(&place).await?;
        if access == Access::Look {
            return Err(Failure::new(Code::AgentDown, "cutover's agent is not running")
                .details(installation.agent_log().await)
                .hint("the proxy serves without it, but nothing is healed; a deploy starts it"));
        }
        refuse_downgrade(&home)?;
        let started = start(&*installation, &home).await.and_then(|(agent, greeting)| {
            if brings_build {
                check_proxy(&greeting)?;
            }
            Ok(agent)
        });
        match (started, retiring) {
            (Ok(agent), retiring) => {
                say(&BridgeHello::Progress(Progress::Installed { replaced: retiring.is_some() }));
                self.remove_bundles(KEPT_BUNDLES);
                Ok(Some(agent))
            }
            (Err(failure), Some((_agent, bundle))) => {
                Err(Self { bundle }.restore(&place, failure).await)
            }
            (Err(failure), None) => Err(failure),
        }
    }
}
