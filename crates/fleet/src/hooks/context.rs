//! What a hook is told of the rollout, and how it can end.

use cutover_plan::rollout::Scope;
use cutover_spec::Host;
use tokio_util::sync::CancellationToken;

use crate::lease::Lease;
use crate::{Error, HookEvent, HostFailure, ProgressEvent};

pub struct HookContext<'a> {
    /// The host being deployed, or the first of several.
    pub lease: &'a Lease<'a>,
    /// The hosts of the turn, the batch or the deploy.
    pub leases: Vec<&'a Lease<'a>>,
    pub scope: Scope,
    pub batch: Option<usize>,
    pub is_rollback: bool,
    /// What has gone wrong so far.
    pub error: Option<String>,
    pub cancel: &'a CancellationToken,
}

/// One step, on one of the hosts that run it.
pub struct Invocation<'a> {
    pub context: &'a HookContext<'a>,
    pub name: &'a str,
    pub executor: &'a Host,
}

pub enum StepError {
    Failed(Error),
    /// A failure elsewhere has made the step pointless.
    Cancelled,
}

impl From<HostFailure> for StepError {
    fn from(failure: HostFailure) -> Self {
        Self::Failed(failure.into())
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl StepError {
    pub fn unless_empty(failures: Vec<HostFailure>) -> Result<(), Self> {
        if failures.is_empty() { Ok(()) } else { Err(Self::Failed(failures.into())) }
    }

    pub async fn unless_cancelled<T>(
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> Result<T, Self> {
        tokio::select! {
            biased;
            () = cancel.cancelled() => Err(Self::Cancelled),
            done = work => Ok(done),
        }
    }
}

impl HookContext<'_> {
    pub fn host(&self) -> &Host {
        self.lease.client.host()
    }

    pub fn is_per_host(&self) -> bool {
        matches!(self.scope, Scope::Host(_))
    }

    /// A step that runs on the host being deployed.
    pub fn on_host<'a>(&'a self, name: &'a str) -> Invocation<'a> {
        Invocation { context: self, name, executor: self.host() }
    }
}

impl Invocation<'_> {
    pub fn delegate(&self) -> Option<&Host> {
        (self.executor != self.context.host()).then_some(self.executor)
    }

    pub fn emit(&self, news: HookEvent) {
        let lease = self.context.lease;
        let (place, delegate, step) =
            (lease.place(), self.delegate().cloned(), self.name.to_owned());
        (lease.client.sink)(ProgressEvent::Step { place, delegate, step, news });
    }
}
