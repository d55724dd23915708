//! Implements the `Backend` trait for SSH hosts.

use async_trait::async_trait;
use cutover_backend::Aborted;
use cutover_backend::PortForward;
use cutover_backend::group::GroupReport;
use cutover_backend::watch::WatchUpdate;
use cutover_backend::{
    Backend, Console, DeployRequest, LineSink, LineStream, LogRequest, RollbackRequest,
};
use cutover_protocol::agent::Since;
use cutover_protocol::console::{Chunk, Input, Job, Size};
use cutover_protocol::hooks::PendingUndo;
use cutover_protocol::status::{Action, Event, LogLine, ServiceStatus};
use cutover_protocol::{Failure, access};
use cutover_spec::{GroupFile, Host, Runnable, Selector, Service, ServiceName};
use tokio::sync::mpsc;

use crate::commands::port_forward::SshForward;
use crate::commands::{abort, deploy, group, one_service, plan, rollback, scale};
use crate::{
    Deployed, Error, ExecTarget, HistoryRecord, OnHost, Operator, Partial, PlanReport, Removed,
    SshBackend, Tail,
};

type Result<T, E = Error> = std::result::Result<T, E>;

fn operator() -> Operator {
    Operator::of_this_machine()
}

#[async_trait(?Send)]
impl Backend for SshBackend {
    fn hosts(&self) -> Vec<&Host> {
        Self::hosts(self)
    }

    async fn plan(
        &self,
        app: &GroupFile<Runnable>,
        request: &DeployRequest,
    ) -> Result<Vec<PlanReport>> {
        plan::plan(self, app, request).await
    }

    async fn deploy(
        &self,
        app: &GroupFile<Runnable>,
        request: &DeployRequest,
    ) -> Result<GroupReport> {
        deploy::deploy(self, &operator(), app, request).await
    }

    async fn apply_accessory(&self, accessory: &Runnable, action: Action) -> Result<Deployed> {
        one_service::apply_accessory(self, &operator(), accessory, action).await
    }

    async fn abort(&self, selector: &Selector, member: Option<&Selector>) -> Result<Aborted> {
        abort::abort(self, &operator(), selector, member).await
    }

    async fn scale(&self, selector: &Selector, replicas: u32) -> Result<Deployed> {
        scale::scale(self, &operator(), selector, replicas).await
    }

    async fn switch(&self, selector: &Selector, is_stopped: bool) -> Result<Deployed> {
        scale::switch(self, &operator(), selector, is_stopped).await
    }

    async fn restart(&self, files: &[&Service], selector: &Selector) -> Result<Deployed> {
        scale::restart(self, files, &operator(), selector).await
    }

    async fn replace(&self, selector: &Selector, index: u32) -> Result<ServiceName> {
        scale::replace(self, &operator(), selector, index).await
    }

    async fn rollback(
        &self,
        files: &[&Service],
        selector: &Selector,
        to: RollbackRequest,
    ) -> Result<Deployed> {
        rollback::rollback(self, files, &operator(), selector, to).await
    }

    async fn delete(&self, selector: &Selector, volumes: bool) -> Result<Vec<Removed>> {
        crate::delete(self, &operator(), selector, volumes).await
    }

    async fn status(
        &self,
        selector: &Selector,
        accessories: &[Service],
    ) -> Result<Partial<OnHost<ServiceStatus>>> {
        crate::status(self, selector, accessories).await
    }

    async fn quick_status(&self, selector: &Selector) -> Result<Partial<OnHost<ServiceStatus>>> {
        crate::commands::quick_status::quick_status(self, selector).await
    }

    async fn outstanding(&self, files: &[&Service]) -> Result<Partial<(Host, PendingUndo)>> {
        crate::outstanding(self, files).await
    }

    async fn history(&self, selector: &Selector) -> Result<Partial<HistoryRecord>> {
        crate::history(self, selector).await
    }

    async fn logs(
        &self,
        selector: &Selector,
        request: &LogRequest,
        each: LineSink<'_, LogLine>,
    ) -> Result<()> {
        crate::commands::output::read(self, selector, request, each).await
    }

    async fn events(
        &self,
        selector: &Selector,
        since: Option<Since>,
        tail: u32,
    ) -> Result<Box<dyn LineStream<Event>>> {
        Ok(Box::new(Tail::of_events(self, selector, since, tail).await?))
    }

    async fn watch(
        &self,
        selector: &Selector,
        accessories: &[Service],
        tell: &dyn Fn(WatchUpdate),
    ) -> Error {
        crate::commands::watch::state(self, selector, accessories, tell).await
    }

    async fn watch_logs(
        &self,
        selector: &Selector,
        tail: u32,
        tell: LineSink<'_, LogLine>,
    ) -> Error {
        crate::commands::watch::logs(self, selector, tail, tell).await
    }

    async fn visit(&self, selector: &Selector) -> Result<Box<dyn Console>> {
        Ok(Box::new(ExecTarget::find(self, selector).await?))
    }

    async fn port_forward(&self, selector: &Selector, port: u16) -> Result<Box<dyn PortForward>> {
        Ok(Box::new(SshForward::connect(self, selector, port).await?))
    }

    async fn roll_back_group(&self, group: &GroupFile, to: RollbackRequest) -> Result<GroupReport> {
        group::rollback(self, &operator(), group, to).await
    }

    async fn uninstall(&self, group: &GroupFile) -> Result<GroupReport> {
        group::uninstall(self, &operator(), group).await
    }
}

macro_rules! feeds {
    ($($line:ty),*) => {$(
        #[async_trait(?Send)]
        impl LineStream<$line> for Tail<$line> {
            fn recent(&self) -> &Partial<OnHost<$line>> {
                &self.recent
            }

            async fn follow(&self, each: LineSink<'_, $line>) -> Error {
                Self::follow(self, each).await
            }
        }
    )*};
}
feeds!(Event, access::AccessRecord);

#[async_trait(?Send)]
impl Console for ExecTarget {
    fn host(&self) -> &Host {
        Self::host(self)
    }

    async fn run(
        &self,
        job: Job,
        terminal: Option<Size>,
        input: mpsc::Receiver<Input>,
        output: &mut dyn FnMut(Chunk) -> Result<(), Failure>,
    ) -> Result<i32> {
        Self::run(self, job, terminal, input, output).await
    }
}
