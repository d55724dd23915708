//! The `Backend` trait: the commands that work both on SSH hosts and on Kubernetes.

use async_trait::async_trait;
use cutover_protocol::Failure;
use cutover_protocol::agent::Since;
use cutover_protocol::console::{Chunk, Input, Job, Size};
use cutover_protocol::hooks::PendingUndo;
use cutover_protocol::status::{Action, Event, LogLine, ServiceStatus};
use cutover_spec::{GroupFile, Host, Runnable, Selector, Service, ServiceName};
use tokio::sync::mpsc;

use crate::group::GroupReport;
use crate::watch::WatchUpdate;
use crate::{
    Aborted, DeployRequest, Deployed, Error, HistoryRecord, HostFailure, LogRequest, OnHost,
    Partial, PlanReport, Removed, RollbackRequest,
};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Where services run. `files` are those of the command, which may have steps for what it rolls.
#[async_trait(?Send)]
pub trait Backend {
    /// A cluster counts as one.
    fn hosts(&self) -> Vec<&Host>;

    /// Plans a deploy of each member but the accessories, and fails where the deploy would be refused.
    async fn plan(
        &self,
        app: &GroupFile<Runnable>,
        request: &DeployRequest,
    ) -> Result<Vec<PlanReport>>;

    /// Deploys all members, and leaves every service as it was if one fails.
    async fn deploy(
        &self,
        app: &GroupFile<Runnable>,
        request: &DeployRequest,
    ) -> Result<GroupReport>;

    /// Creates or starts an accessory from its file; or, for a restart, recreates it from there.
    async fn apply_accessory(&self, accessory: &Runnable, action: Action) -> Result<Deployed>;

    /// Ends the steps and tasks of the selected services. If none runs, it ends the scheduled run or the
    /// hold of `member`, the one service that the command means.
    async fn abort(&self, selector: &Selector, member: Option<&Selector>) -> Result<Aborted>;

    async fn scale(&self, selector: &Selector, replicas: u32) -> Result<Deployed>;

    /// Stops or starts what is deployed.
    async fn switch(&self, selector: &Selector, is_stopped: bool) -> Result<Deployed>;

    /// Rolls the running revision, as it is stored, under a suffix.
    async fn restart(&self, files: &[&Service], selector: &Selector) -> Result<Deployed>;

    /// Replaces the replica of one index, and gives the service's name.
    async fn replace(&self, selector: &Selector, index: u32) -> Result<ServiceName>;

    async fn rollback(
        &self,
        files: &[&Service],
        selector: &Selector,
        to: RollbackRequest,
    ) -> Result<Deployed>;

    async fn delete(&self, selector: &Selector, volumes: bool) -> Result<Vec<Removed>>;

    /// Each of `accessories` is compared with what runs under its name.
    async fn status(
        &self,
        selector: &Selector,
        accessories: &[Service],
    ) -> Result<Partial<OnHost<ServiceStatus>>>;

    /// The same with no accessories, but it soon gives up on a host that others have found to be down.
    async fn quick_status(&self, selector: &Selector) -> Result<Partial<OnHost<ServiceStatus>>> {
        self.status(selector, &[]).await
    }

    /// The undos of steps that have not run, each with the host that is to run it.
    async fn outstanding(&self, files: &[&Service]) -> Result<Partial<(Host, PendingUndo)>>;

    /// Oldest first.
    async fn history(&self, selector: &Selector) -> Result<Partial<HistoryRecord>>;

    /// Hands on the output of replicas as it arrives, merged by time, and the loss of each host. That
    /// is no error, unless it follows and no host is left.
    async fn logs(
        &self,
        selector: &Selector,
        request: &LogRequest,
        each: LineSink<'_, LogLine>,
    ) -> Result<()>;

    async fn events(
        &self,
        selector: &Selector,
        since: Option<Since>,
        tail: u32,
    ) -> Result<Box<dyn LineStream<Event>>>;

    /// Tells of each host as it changes, and of none later because another is slow. It ends only
    /// where it cannot begin.
    async fn watch(
        &self,
        selector: &Selector,
        accessories: &[Service],
        tell: &dyn Fn(WatchUpdate),
    ) -> Error;

    /// The same for the output of replicas, from the last `tail` lines of each.
    async fn watch_logs(
        &self,
        selector: &Selector,
        tail: u32,
        tell: LineSink<'_, LogLine>,
    ) -> Error;

    async fn visit(&self, selector: &Selector) -> Result<Box<dyn Console>>;

    async fn port_forward(
        &self,
        selector: &Selector,
        port: u16,
    ) -> Result<Box<dyn crate::PortForward>>;

    /// Undoes the group's last change.
    async fn roll_back_group(&self, group: &GroupFile, to: RollbackRequest) -> Result<GroupReport>;

    async fn uninstall(&self, group: &GroupFile) -> Result<GroupReport>;
}

/// Takes each new line of a [`LineStream`], and the loss of each host.
pub type LineSink<'a, T> = &'a dyn for<'f> Fn(Result<OnHost<T>, &'f HostFailure>);

/// Lines that go on.
#[async_trait(?Send)]
pub trait LineStream<T> {
    /// Merged by time.
    fn recent(&self) -> &Partial<OnHost<T>>;

    /// Ends only when nothing is left to follow.
    async fn follow(&self, each: LineSink<'_, T>) -> Error;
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
