//! Installs the engine that each host is missing: first plans the commands, and then runs them.

use std::collections::VecDeque;
use std::time::Duration;

use cutover_protocol::bridge::Access;
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::engine::{self, Prerequisite};
use super::facts::Facts;
use super::finding::Level;
use super::{install_commands, targets_by_host};
use crate::ssh::Connector;
use crate::{Error, HostFailure, Partial, SshBackend, Target};

const COMMAND_TIMEOUT: Duration = Duration::from_mins(20);
/// How long an engine that was started may take to answer.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const LAST_LINES: usize = 8;

/// What is to be run on one host.
#[derive(Debug, Serialize)]
pub struct InstallPlan {
    pub host: Host,
    pub commands: Vec<String>,
    #[serde(skip)]
    targets: Vec<Target>,
}

pub struct Bootstrap {
    connector: Connector,
    pub plans: Vec<InstallPlan>,
}

impl Bootstrap {
    /// Changes nothing, and fails unless every host can be served.
    pub async fn plan(backend: &SshBackend) -> Result<Self, Error> {
        let connector = Connector::new(Access::Look, &backend.hosts())?;
        let plan = async |targets: Vec<&Target>| {
            let host = targets[0].host.clone();
            let failed = |failure| HostFailure::new(&host, failure);
            let facts = Facts::gather(&connector, &targets).await.map_err(failed)?;
            let missing: Vec<Prerequisite> = targets
                .iter()
                .flat_map(|target| engine::missing(&facts, facts.runtime_for(target)))
                .collect();
            let commands = install_commands::commands(&facts, &missing).map_err(failed)?;
            let targets: Vec<_> = targets.into_iter().cloned().collect();
            if commands.is_empty() {
                works(&facts, &targets).map_err(failed)?;
            }
            Ok(InstallPlan { host, commands, targets })
        };
        let plans = Partial::of(targets_by_host(backend).into_iter().map(plan)).await.whole()?;
        Ok(Self { connector, plans })
    }

    /// Works on all hosts side by side. `announce` hears of each command as it begins.
    pub async fn run(&self, announce: impl Fn(&Host, &str)) -> Vec<HostFailure> {
        let follow = async |InstallPlan { host, commands, targets }: &InstallPlan| {
            for command in commands {
                announce(host, command);
                self.run_command(&targets[0], command).await?;
            }
            self.wait_until_it_works(targets).await
        };
        let busy = self.plans.iter().filter(|recipe| !recipe.commands.is_empty());
        let runs = busy.map(async |recipe| {
            follow(recipe).await.map_err(|why| HostFailure::new(&recipe.host, why))
        });
        Partial::of(runs).await.failures
    }

    async fn run_command(&self, target: &Target, command: &str) -> Result<(), Failure> {
        let mut last = VecDeque::new();
        let keep = |line: &str| {
            last.push_back(line.to_owned());
            last.drain(..last.len().saturating_sub(LAST_LINES));
        };
        // Through a file, so that neither a lost link stops it halfway, nor a daemon keeps the link.
        let script = format!(
            "PATH=$PATH:/usr/sbin:/sbin; log=$(mktemp) || exit; trap '' HUP
             {command} >\"$log\" 2>&1; status=$?; tail \"$log\"; rm -f \"$log\"; exit $status"
        );
        if self.connector.run(target, &script, COMMAND_TIMEOUT, keep).await? {
            return Ok(());
        }
        let hint = if last.iter().any(|line| line.starts_with("sudo:")) {
            "let the user run sudo with no password, or run the commands on the host yourself"
        } else {
            "fix that on the host, and run this again"
        };
        Err(Failure::new(Code::BootstrapFailed, format!("`{command}` failed"))
            .details(last)
            .hint(hint))
    }

    /// Each attempt is a new login, so it has the user's new groups.
    async fn wait_until_it_works(&self, targets: &[Target]) -> Result<(), Failure> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let facts = Facts::gather(&self.connector, &Vec::from_iter(targets)).await?;
            match works(&facts, targets) {
                Err(_) if facts.has("docker_is_denied") => {
                    return Err(Failure::new(Code::EngineDenied, "the user still may not use Docker")
                        .hint("end any shared SSH connection (`ssh -O exit HOST`), which keeps the old groups"));
                }
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(500)).await,
                outcome => return outcome,
            }
        }
    }
}

fn works(facts: &Facts, targets: &[Target]) -> Result<(), Failure> {
    let mut findings =
        targets.iter().flat_map(|target| engine::findings(facts, facts.runtime_for(target)));
    let Some(finding) = findings.find(|finding| finding.level == Level::Error) else {
        return Ok(());
    };
    let has_remedy =
        targets.iter().any(|target| !engine::missing(facts, facts.runtime_for(target)).is_empty());
    let hint = if has_remedy { None } else { finding.hint };
    Err(Failure::new(Code::BootstrapFailed, finding.message)
        .hint(hint.unwrap_or("read the engine's log on the host (`journalctl -u docker`)".into())))
}
