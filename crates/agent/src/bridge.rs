//! What `ssh` runs on a host: it finds or starts the agent, and joins it to its own input and output.
//! For steps, it is the runner itself.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cutover_home::{Home, socket};
use cutover_runtime::docker::Docker;
use cutover_runtime::process::Processes;
use cutover_runtime::{Bundle, Installation, Site, podman};
use cutover_spec::{Engine, RuntimeKind};
use cutover_wire::agent::{Answer, Body, Call, Greeting, Method, Ping, ProxyStanding, Retire};
use cutover_wire::bridge::{Access, Errand, MARKER, Opening};
use cutover_wire::{Code, Failure, Progress, lines};
use semver::Version;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

use crate::leases::UPGRADE;

const START_TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// Other operators' builds stay, so that they need not be uploaded each time.
const KEPT_BUNDLES: usize = 3;

/// An install goes on when the CLI has gone, so a closed output is no error.
fn say(opening: &Opening) {
    if let Ok(line) = lines::encode(opening) {
        std::io::stdout().write_all(&line).ok();
    }
}

pub async fn run(errand: Errand) -> Result<(), Failure> {
    let bridge = Bridge { bundle: Bundle::of_this_process()? };
    writeln!(std::io::stdout(), "\n{MARKER}").ok();
    let opened = match errand.access {
        Access::Reset => bridge.reset(errand.engine).await.map(|()| None),
        Access::Steps | Access::Debts => {
            bridge.remove_bundles(KEPT_BUNDLES);
            say(&Opening::Ready);
            cutover_runner::serve(&bridge.debts(), tokio::io::stdin(), tokio::io::stdout()).await;
            return Ok(());
        }
        _ => bridge.open(errand).await,
    };
    match opened {
        Err(failure) => say(&Opening::Failed(failure)),
        Ok(None) => say(&Opening::Absent),
        Ok(Some(mut agent)) => {
            say(&Opening::Ready);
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

async fn ask<M: Method>(agent: &mut UnixStream, method: M) -> Option<M::Reply> {
    let call = Call { id: 0, request: method.into_request() };
    lines::send(agent, &call).await.ok()?;
    match timeout(ANSWER_TIMEOUT, lines::Reader::new(agent).next::<Answer>())
        .await
        .ok()?
        .ok()??
        .body
    {
        Body::Done(Ok(reply)) => serde_json::from_value(reply).ok(),
        _ => None,
    }
}

async fn greet(home: &Home) -> Option<(UnixStream, Greeting)> {
    let mut agent = socket::connect(&home.agent_socket()).await.ok()?;
    let greeting = ask(&mut agent, Ping {}).await?;
    Some((agent, greeting))
}

/// Starts an installation's agent, and waits until an agent answers.
async fn start(
    installation: &dyn Installation,
    home: &Home,
) -> Result<(UnixStream, Greeting), Failure> {
    installation.start_agent().await?;
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(greeted) = greet(home).await {
            return Ok(greeted);
        }
        sleep(Duration::from_millis(10)).await;
    }
    let log = installation.agent_log().await;
    let last = log.last().map_or("it said nothing", String::as_str);
    Err(Failure::reported(Code::AgentDown, format!("cutover's agent did not start: {last}"))
        .details(log))
}

/// An older proxy would leave out what it does not know of a route, so no deploy may go on with it.
fn check_proxy(greeting: &Greeting) -> Result<(), Failure> {
    match &greeting.proxy {
        ProxyStanding::Current => {}
        ProxyStanding::Postponed => say(&Opening::Progress(Progress::ProxyUpgradePostponed)),
        ProxyStanding::Failed(failure) => {
            let message = format!("{failure}; the old proxy goes on serving");
            let hint = "mend what stopped it, and run the command again".to_owned();
            return Err(Failure { message, hint: Some(hint), ..failure.clone() });
        }
    }
    Ok(())
}

/// A deploy may go on with a busy agent of another build, if that tells what it cannot do.
fn postpone(greeting: &Greeting) -> Result<(), Failure> {
    if !greeting.is_strict {
        let message = "another command is at work in the host's agent, which is too old for this \
                       deploy and must be replaced first";
        return Err(
            Failure::new(Code::Locked, message).hint("try again when that command has ended")
        );
    }
    say(&Opening::Progress(Progress::UpgradePostponed));
    Ok(())
}

/// Waits until the other command has started its agent, or has given up.
async fn await_other_upgrade(home: &Home) {
    say(&Opening::Progress(Progress::WaitingForLock { holder: UPGRADE.to_owned() }));
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline && greet(home).await.is_none_or(|(_, it)| it.is_retiring) {
        sleep(Duration::from_millis(50)).await;
    }
}

fn refuse_downgrade(home: &Home) -> Result<(), Failure> {
    let own = env!("CARGO_PKG_VERSION");
    let found = std::fs::read_to_string(home.version()).unwrap_or_default();
    match (Version::parse(found.trim()), Version::parse(own)) {
        (Ok(found), Ok(own)) if found > own => Err(Failure::new(
            Code::NewerVersion,
            format!("the host has cutover {found}, and this is {own}"),
        )
        .hint(format!("upgrade cutover to {found} or later"))),
        _ => Ok(()),
    }
}

/// One of a user's installations on a host.
enum Place {
    Containers(Site),
    Processes(Home),
}

impl Place {
    fn home(&self) -> &Home {
        match self {
            Self::Containers(Site { home, .. }) | Self::Processes(home) => home,
        }
    }
}

struct Bridge {
    bundle: Bundle,
}

impl Bridge {
    /// The folder of all bundles, which is `bin` in the user's own folder.
    fn bundles(&self) -> &Path {
        self.bundle.folder.parent().unwrap_or(&self.bundle.folder)
    }

    fn own_folder(&self) -> &Path {
        self.bundles().parent().unwrap_or(self.bundles())
    }

    fn debts(&self) -> PathBuf {
        self.own_folder().join("steps")
    }

    fn process_home(&self) -> Home {
        Home::new(self.own_folder().join("processes"))
    }

    fn processes(&self) -> Processes {
        Processes::new(self.process_home(), self.bundle.clone())
    }

    /// None where nothing is installed, and the errand installs nothing.
    async fn place(
        &self,
        Errand { access, runtime, engine, .. }: Errand,
    ) -> Result<Option<Place>, Failure> {
        let processes = Place::Processes(self.process_home());
        let candidates = match (access, runtime) {
            (Access::Deploy | Access::Upgrade | Access::Preview, RuntimeKind::Process) => {
                vec![processes]
            }
            (Access::Deploy | Access::Upgrade | Access::Preview, RuntimeKind::Docker) => {
                vec![Place::Containers(Site::find(self.own_folder(), engine).await?)]
            }
            _ => {
                let sites = Site::installed(self.own_folder(), engine);
                let mut all: Vec<_> = sites.map(Place::Containers).collect();
                all.insert(if runtime == RuntimeKind::Process { 0 } else { all.len() }, processes);
                all
            }
        };
        Ok(candidates.into_iter().find(|it| access == Access::Deploy || it.home().is_installed()))
    }

    async fn installation(&self, place: &Place) -> Result<Box<dyn Installation>, Failure> {
        Ok(match place {
            Place::Containers(site) => {
                Box::new(Docker::connect(site.home.clone(), self.bundle.clone()).await?)
            }
            Place::Processes(_) => Box::new(self.processes()),
        })
    }

    async fn open(&self, errand: Errand) -> Result<Option<UnixStream>, Failure> {
        let access = errand.access;
        let brings_build = matches!(access, Access::Deploy | Access::Upgrade);
        let Some(place) = self.place(errand).await? else { return Ok(None) };
        let home = place.home().clone();
        if let Place::Containers(Site { engine: Engine::Podman, .. }) = place
            && !matches!(access, Access::Look | Access::Preview)
            && let Some(warning) = podman::Service(&home).start(errand.lowest_port).await?
        {
            say(&Opening::Progress(Progress::HostWarning(warning)));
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
                    return postpone(&greeting).map(|()| Some(agent));
                }
                await_other_upgrade(&home).await;
                return Box::pin(self.open(errand)).await;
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
                say(&Opening::Progress(Progress::Installed { replaced: retiring.is_some() }));
                self.remove_bundles(KEPT_BUNDLES);
                Ok(Some(agent))
            }
            (Err(failure), Some((_agent, bundle))) => {
                Err(Self { bundle }.restore(&place, failure).await)
            }
            (Err(failure), None) => Err(failure),
        }
    }

    /// That of the running agent. A container is made from the build's image, and needs no folder.
    fn running_bundle(&self, build: String) -> Bundle {
        let folder = std::fs::read_link(self.processes().bundle_link());
        Bundle { folder: folder.unwrap_or_else(|_| self.bundle.folder.clone()), build }
    }

    /// Starts this build's agent again after an upgrade from it has failed, and adds the outcome.
    async fn restore(&self, place: &Place, failure: Failure) -> Failure {
        let started = async { start(&*self.installation(place).await?, place.home()).await };
        let outcome = match started.await {
            Ok((_, greeting)) if greeting.build == self.bundle.build => "was undone".to_owned(),
            Ok(_) => "another build has taken its place".to_owned(),
            Err(second) => format!("nothing heals until a deploy starts an agent ({second})"),
        };
        Failure { message: format!("the upgrade failed, and {outcome}: {failure}"), ..failure }
    }

    async fn reset(&self, engine: Option<Engine>) -> Result<(), Failure> {
        cutover_runner::wind_up(&self.debts()).await?;
        self.processes().remove_all().await?;
        let installed = Site::installed(self.own_folder(), engine).next();
        let site = installed.unwrap_or_else(|| Site::of(self.own_folder(), Engine::Docker));
        if site.engine == Engine::Podman {
            podman::Service(&site.home).start(None).await?;
        }
        match Docker::connect(site.home.clone(), self.bundle.clone()).await {
            Ok(engine) => engine.remove_all().await?,
            Err(failure) if site.is_installed() => return Err(failure),
            Err(_) => {}
        }
        self.remove_bundles(0);
        for folder in self.bundles().ancestors().take(2) {
            std::fs::remove_dir(folder).ok();
        }
        Ok(())
    }

    /// Removes all but the newest bundles, and never the one that processes are started from.
    fn remove_bundles(&self, keep: usize) {
        let in_use = std::fs::read_link(self.processes().bundle_link()).ok();
        let entries = std::fs::read_dir(self.bundles()).into_iter().flatten().flatten();
        let is_bundle =
            |path: &PathBuf| path.join("root/cutover").exists() && Some(path) != in_use.as_ref();
        let mut bundles: Vec<_> = entries.map(|entry| entry.path()).filter(is_bundle).collect();
        bundles.sort_by_key(|path| {
            (*path == self.bundle.folder, path.metadata().and_then(|it| it.modified()).ok())
        });
        for bundle in bundles.iter().rev().skip(keep) {
            std::fs::remove_dir_all(bundle).ok();
        }
    }
}
