//! Connects to the runners of a file's steps: one on each delegate, and on each host that runs a step.

use cutover_protocol::bridge::Access;
use cutover_protocol::hooks::{ListUndos, PendingUndo};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Service, Step, StepAction};

use crate::agent_client::AgentClient;
use crate::lease::Lease;
use crate::ssh::MAX_LOGINS;
use crate::{Error, HostFailure, OnHost, Partial, SshBackend, Target};

pub struct RunnerConnections {
    pub(super) runners: Vec<AgentClient>,
    delegates: Vec<Host>,
    /// Of those that could not be reached.
    pub failures: Vec<HostFailure>,
}

/// A delegate that is written without a login means the service's host of that name, if it has one.
pub fn resolve<'a>(file: &'a Service, delegate: &'a Host) -> &'a Host {
    let is_bare = matches!(delegate, Host::Remote { user: None, port: None, .. });
    let own = file.hosts.iter().find(|host| is_bare && host.name() == delegate.name());
    own.unwrap_or(delegate)
}

fn needs_runner(step: &Step) -> bool {
    !matches!(step.action, StepAction::Exec(_)) || step.undo.is_some()
}

/// The installations on these hosts, each once.
pub fn targets<'a>(file: &'a Service, hosts: impl Iterator<Item = &'a Host>) -> Vec<Target> {
    let mut hosts: Vec<_> = hosts.map(|host| resolve(file, host).clone()).collect();
    hosts.sort();
    hosts.dedup();
    hosts.into_iter().map(|host| Target::on(host, file)).collect()
}

/// Reaches runners while the hosts are reached, which saves the time of a login. Only those of delegates
/// that are not hosts too, and only if all logins may be under way at once.
pub async fn preconnect(
    file: &Service,
    backend: &SshBackend,
) -> Result<Partial<AgentClient>, Error> {
    let is_apart = |it: &&Host| file.hosts.iter().all(|host| host.name() != it.name());
    let apart = targets(file, file.strategy.delegates().filter(is_apart));
    if apart.len() + backend.targets.len() > MAX_LOGINS {
        return Ok(Partial::default());
    }
    backend.with(apart).connect(Access::Steps).await
}

impl RunnerConnections {
    pub async fn open(
        file: &Service,
        leases: &[Lease<'_>],
        preconnected: Partial<AgentClient>,
        backend: &SshBackend,
    ) -> Result<Self, Error> {
        let Partial { answers: mut runners, mut failures } = preconnected;
        // A build or a transfer may have outlasted a connection.
        runners.retain(|runner| !runner.is_lost());
        let runs_on_hosts = file
            .strategy
            .steps
            .all()
            .any(|(_, step)| step.delegates.is_empty() && needs_runner(step));
        let own = if runs_on_hosts { leases } else { &[] }.iter().map(|lease| lease.client.host());
        let wanted = backend.with(targets(file, file.strategy.delegates().chain(own)));
        let is_untried =
            |target: &&Target| failures.iter().all(|failed| failed.host != target.host);
        let untried = wanted.unlinked(&runners).filter(is_untried).cloned().collect();
        let rest = backend.with(untried).connect(Access::Steps).await?;
        runners.extend(rest.answers);
        failures.extend(rest.failures);
        let delegates = file.strategy.delegates().map(|host| resolve(file, host).clone()).collect();
        Ok(Self { runners, delegates, failures })
    }

    pub fn is_delegate(&self, host: &Host) -> bool {
        self.delegates.contains(host)
    }

    pub(super) fn to(&self, host: &Host) -> Result<&AgentClient, Failure> {
        let found = self.runners.iter().find(|runner| runner.host() == host);
        found.ok_or_else(|| Failure::new(Code::SshUnreachable, format!("{host} was not reached")))
    }
}

/// The undos of these files' steps that have not run, each on the host that is to run it.
pub async fn outstanding(
    backend: &SshBackend,
    files: &[&Service],
) -> Result<Partial<(Host, PendingUndo)>, Error> {
    let mut wanted: Vec<Target> = Vec::new();
    for file in files {
        let own: Vec<_> = backend
            .targets
            .iter()
            .filter(|target| target.serves(file))
            .map(|it| it.host.clone())
            .collect();
        let undone = file.strategy.steps.all().filter(|(_, step)| step.undo.is_some());
        let executors = undone
            .flat_map(|(_, step)| if step.delegates.is_empty() { &own } else { &step.delegates });
        let balancers =
            file.strategy.balancer.haproxy.iter().flat_map(|haproxy| &haproxy.delegates);
        for target in targets(file, executors.chain(balancers)) {
            if wanted.iter().all(|known| known.host != target.host) {
                wanted.push(target);
            }
        }
    }
    let Partial { answers: runners, mut failures } =
        backend.with(wanted).connect(Access::Undos).await?;
    let asked =
        Partial::of(runners.iter().map(async |it| Ok(it.tag(it.ask(ListUndos {}).await?)))).await;
    failures.extend(asked.failures);
    let is_ours =
        |answer: &OnHost<PendingUndo>| files.iter().any(|file| file.name == answer.value.service);
    let ours = asked.answers.into_iter().flatten().filter(is_ours);
    Ok(Partial { answers: ours.map(|it| (it.host, it.value)).collect(), failures })
}
