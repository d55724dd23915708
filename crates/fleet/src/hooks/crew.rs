//! The runners of a file's steps: one on each delegate, and on each host that runs a step itself.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use cutover_protocol::bridge::Access;
use cutover_protocol::runner::{ListUndos, PendingUndo, RecoverUndos};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Hook, Host, Service, Step, StepAction};
use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::Crossing;
use super::steps::Halt;
use crate::agent_client::AgentClient;
use crate::rollout::Rollout;
use crate::ssh::MAX_LOGINS;
use crate::{Error, HostFailure, OnHost, Partial, ProgressEvent, SshBackend, Target};

pub struct Crew {
    runners: Vec<AgentClient>,
    delegates: Vec<Host>,
    /// Of those that could not be reached.
    pub failures: Vec<HostFailure>,
    numbers: Cell<u64>,
    throttles: RefCell<BTreeMap<(Hook, usize), Arc<Semaphore>>>,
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

/// Each once.
pub fn targets<'a>(file: &'a Service, hosts: impl Iterator<Item = &'a Host>) -> Vec<Target> {
    let mut hosts: Vec<_> = hosts.map(|host| resolve(file, host).clone()).collect();
    hosts.sort();
    hosts.dedup();
    let target = |host| Target {
        host,
        ssh: file.ssh.clone(),
        runtime: file.template.runtime,
        engine: file.engine,
        lowest_port: None,
    };
    hosts.into_iter().map(target).collect()
}

/// Reaches runners while the hosts are reached, which saves the time of a login. Only those of delegates
/// that are not hosts too, and only if all logins may be under way at once.
pub async fn vanguard(file: &Service, backend: &SshBackend) -> Result<Partial<AgentClient>, Error> {
    let is_apart = |it: &&Host| file.hosts.iter().all(|host| host.name() != it.name());
    let apart = targets(file, file.strategy.delegates().filter(is_apart));
    if apart.is_empty() || apart.len() + backend.targets.len() > MAX_LOGINS {
        return Ok(Partial::default());
    }
    backend.with(apart).connect(Access::Steps).await
}

impl Crew {
    pub async fn gather(
        file: &Service,
        rollout: &Rollout<'_>,
        vanguard: Partial<AgentClient>,
        backend: &SshBackend,
    ) -> Result<Self, Error> {
        let Partial { answers: mut runners, mut failures } = vanguard;
        // A build or a shipment may have outlasted a connection.
        runners.retain(|runner| !runner.is_lost());
        let is_own = |(_, step): (_, &Step)| step.delegates.is_empty() && needs_runner(step);
        let has_own = file.strategy.steps.all().any(is_own);
        let own = rollout.leases.iter().map(|lease| lease.client.host()).filter(|_| has_own);
        let wanted = backend.with(targets(file, file.strategy.delegates().chain(own)));
        let is_untried = |it: &&Target| failures.iter().all(|failure| failure.host != it.host);
        let untried = wanted.unlinked(&runners).filter(is_untried).cloned().collect();
        let rest = backend.with(untried).connect(Access::Steps).await?;
        runners.extend(rest.answers);
        failures.extend(rest.failures);
        let delegates = file.strategy.delegates().map(|host| resolve(file, host).clone()).collect();
        Ok(Self {
            runners,
            delegates,
            failures,
            numbers: Cell::new(0),
            throttles: RefCell::default(),
        })
    }

    pub fn is_delegate(&self, host: &Host) -> bool {
        self.delegates.contains(host)
    }

    pub fn runner(&self, host: &Host) -> Result<&AgentClient, Failure> {
        let found = self.runners.iter().find(|runner| runner.host() == host);
        found.ok_or_else(|| Failure::new(Code::SshUnreachable, format!("{host} was not reached")))
    }

    /// For a ticket or a debt.
    pub fn next_number(&self) -> u64 {
        self.numbers.replace(self.numbers.get() + 1)
    }

    pub fn throttle(&self, hook: Hook, place: usize, width: u32) -> Arc<Semaphore> {
        let fresh = || Arc::new(Semaphore::new(width as usize));
        self.throttles.borrow_mut().entry((hook, place)).or_insert_with(fresh).clone()
    }
}

impl Crossing<'_> {
    /// Runs the undos that earlier commands left unpaid. Were one to run later, it would put a host
    /// back in the middle of this command's turn; and until it has, the host looks disabled by hand.
    pub(super) async fn recover(&self) -> Result<(), Halt> {
        let recover = async |runner: &AgentClient| {
            let undos =
                self.file.strategy.steps.all().filter_map(|(_, step)| step.undo.clone()).collect();
            let call =
                RecoverUndos { service: self.file.name.clone(), hosts: self.hosts.clone(), undos };
            let mut outcome = Ok(());
            for owed in runner.ask(call).await? {
                match &owed.failure {
                    None => self.tell(ProgressEvent::Recovered { on: runner.host().clone(), owed }),
                    Some(why) => outcome = Err(runner.blame(still_owed(&owed, why))),
                }
            }
            outcome
        };
        let outcomes = join_all(self.crew.runners.iter().map(recover)).await;
        // A broken undo must not bar the deploy that mends it.
        for failure in outcomes.into_iter().filter_map(Result::err) {
            match failure.failure.code {
                Code::UndoFailed => {
                    let message = self.masks.failure(*failure.failure).message;
                    self.tell(ProgressEvent::StillOwed(failure.host, message))
                }
                _ => return Err(failure.into()),
            }
        }
        Ok(())
    }
}

fn still_owed(owed: &PendingUndo, why: &str) -> Failure {
    let host = owed.host.as_ref().map(|host| format!(" for {host}")).unwrap_or_default();
    Failure::new(
        Code::UndoFailed,
        format!("an earlier undo of `{}`{host} failed again: {why}", owed.step),
    )
}

/// The undos of these files' steps that have not run, each on the host that is to run it.
pub async fn outstanding(
    backend: &SshBackend,
    files: &[&Service],
) -> Result<Partial<(Host, PendingUndo)>, Error> {
    let mut wanted: Vec<Target> = Vec::new();
    for file in files {
        let own: Vec<_> =
            backend.targets.iter().filter(|it| it.serves(file)).map(|it| it.host.clone()).collect();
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
    if wanted.is_empty() {
        return Ok(Partial::default());
    }
    let Partial { answers: runners, mut failures } =
        backend.with(wanted).connect(Access::Debts).await?;
    let asked =
        Partial::of(runners.iter().map(async |it| Ok(it.tag(it.ask(ListUndos {}).await?)))).await;
    failures.extend(asked.failures);
    let is_ours = |it: &OnHost<PendingUndo>| files.iter().any(|file| file.name == it.value.service);
    let ours = asked.answers.into_iter().flatten().filter(is_ours);
    Ok(Partial { answers: ours.map(|it| (it.host, it.value)).collect(), failures })
}
