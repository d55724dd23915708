//! The one interface behind which SSH hosts and a cluster stand.

use async_trait::async_trait;
use cutover_spec::{GroupFile, Host, Revision, Selector, Service, ServiceName};
use cutover_wire::Failure;
use cutover_wire::agent::Since;
use cutover_wire::console::{Chunk, Input, Job, Size};
use cutover_wire::report::{Action, Happening, LogLine, ServiceStatus};
use cutover_wire::runner::Owed;
use tokio::sync::mpsc;

use crate::group::Report;
use crate::watch::Sight;
use crate::{Error, Forecast, HostFailure, OnHost, Partial, Record, Removed, Return, Rolled};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Where services run. `files` are those of the command, which may have steps for what it rolls.
#[async_trait(?Send)]
pub trait Destination {
    /// A cluster counts as one.
    fn hosts(&self) -> Vec<&Host>;

    async fn plan(
        &self,
        service: &Service,
        base: Option<Revision>,
        holds: bool,
    ) -> Result<Forecast>;

    /// Plans those members of a group that are no accessories.
    async fn plan_members(
        &self,
        services: &[&Service],
        base: Option<Revision>,
    ) -> Result<Vec<Forecast>> {
        let mut forecasts = Vec::new();
        for service in services {
            forecasts.push(self.plan(service, base.clone(), false).await?);
        }
        Ok(forecasts)
    }

    async fn deploy(
        &self,
        service: &Service,
        base: Option<Revision>,
        holds: bool,
    ) -> Result<Rolled>;

    /// Creates or starts an accessory from its file; or, for a restart, recreates it from there.
    async fn apply_accessory(&self, accessory: &Service, action: Action) -> Result<Rolled>;

    async fn scale(&self, selector: &Selector, replicas: u32) -> Result<Rolled>;

    /// Stops or starts what is deployed.
    async fn switch(&self, selector: &Selector, is_stopped: bool) -> Result<Rolled>;

    /// Rolls the running revision, as it is stored, under a suffix.
    async fn restart(&self, files: &[&Service], selector: &Selector) -> Result<Rolled>;

    /// Replaces the replica of one index, and gives the service's name.
    async fn replace(&self, selector: &Selector, index: u32) -> Result<ServiceName>;

    async fn rollback(&self, files: &[&Service], selector: &Selector, to: Return)
    -> Result<Rolled>;

    async fn delete(&self, selector: &Selector, volumes: bool) -> Result<Vec<Removed>>;

    /// Each of `accessories` is compared with what runs under its name.
    async fn status(
        &self,
        selector: &Selector,
        accessories: &[Service],
    ) -> Result<Partial<OnHost<ServiceStatus>>>;

    /// The undos of steps that have not run, each with the host that is to run it.
    async fn outstanding(&self, files: &[&Service]) -> Result<Partial<(Host, Owed)>>;

    /// Oldest first.
    async fn history(&self, selector: &Selector) -> Result<Partial<Record>>;

    async fn logs(&self, selector: &Selector, tail: u32) -> Result<Box<dyn Feed<LogLine>>>;

    async fn events(
        &self,
        selector: &Selector,
        since: Option<Since>,
        tail: u32,
    ) -> Result<Box<dyn Feed<Happening>>>;

    /// Tells of each host as it changes, and of none later because another is slow. It ends only
    /// where it cannot begin.
    async fn watch(
        &self,
        selector: &Selector,
        accessories: &[Service],
        tell: &dyn Fn(Sight),
    ) -> Error;

    /// The same for the output of replicas, from the last `tail` lines of each.
    async fn watch_logs(&self, selector: &Selector, tail: u32, tell: Each<'_, LogLine>) -> Error;

    async fn visit(&self, selector: &Selector) -> Result<Box<dyn Console>>;

    async fn install(
        &self,
        group: &GroupFile,
        base: Option<Revision>,
        start_accessories: bool,
    ) -> Result<Report>;

    /// Undoes the group's last change.
    async fn roll_back_group(&self, group: &GroupFile, to: Return) -> Result<Report>;

    async fn uninstall(&self, group: &GroupFile) -> Result<Report>;
}

/// Takes each new line of a [`Feed`], and the loss of each host.
pub type Each<'a, T> = &'a dyn for<'f> Fn(Result<OnHost<T>, &'f HostFailure>);

/// Lines that go on.
#[async_trait(?Send)]
pub trait Feed<T> {
    /// Merged by time.
    fn recent(&self) -> &Partial<OnHost<T>>;

    /// Ends only when nothing is left to follow.
    async fn follow(&self, each: Each<'_, T>) -> Error;
}

/// The place where a command is to run.
#[async_trait(?Send)]
pub trait Console {
    fn host(&self) -> &Host;

    /// Gives the command's exit code. An error from `output` ends it.
    async fn run(
        &self,
        job: Job,
        terminal: Option<Size>,
        input: mpsc::Receiver<Input>,
        output: &mut dyn FnMut(Chunk) -> Result<(), Failure>,
    ) -> Result<i32>;
}
