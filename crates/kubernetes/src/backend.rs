//! Implements `Backend` for a cluster: takes the locks, and hands each command to its module.

use async_trait::async_trait;
use cutover_backend::Aborted;
use cutover_backend::PortForward;
use cutover_backend::group::GroupReport;
use cutover_backend::watch::WatchUpdate;
use cutover_backend::{
    Backend, Console, DeployRequest, Deployed, Error, HistoryRecord, HostFailure, LineSink,
    LineStream, LogRequest, OnHost, Partial, PlanReport, Removed, RollbackRequest,
    refuse_accessory, single_service,
};
use cutover_plan::revisions::Adjustment;
use cutover_protocol::Failure;
use cutover_protocol::agent::Since;
use cutover_protocol::hooks::PendingUndo;
use cutover_protocol::status::{Action, Event, LogLine, ServiceStatus};
use cutover_spec::{GroupFile, Host, Runnable, Selector, Service, ServiceName};

use crate::cluster::{Cluster, only_on_hosts};
use crate::commands::events::Events;
use crate::commands::logs::{self, Logs};
use crate::commands::{abort, delete, group, plan, status, watch};
use crate::exec::PodExec;
use crate::port_forward::PodForward;
use crate::rollout::prepare::{self, ResolvedFile, Rollback};
use crate::rollout::{executor, ungrouped};
use crate::service_lock::LockedService;

type Result<T, E = Error> = std::result::Result<T, E>;

impl Cluster {
    async fn run<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        work.await.map_err(|failure| self.error(failure))
    }

    async fn with_lock<T>(
        &self,
        service: ServiceName,
        command: &str,
        action: Action,
        work: impl AsyncFnOnce(&LockedService<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let locked = LockedService::acquire(self, service, action, command, None).await?;
        let result = work(&locked).await;
        locked.lock.release().await;
        result
    }

    async fn single_service(&self, selector: &Selector) -> Result<ServiceName> {
        self.run(async { single_service(selector, status::services(self, selector).await?) }).await
    }

    /// Runs the stored revision again, with the hooks of its file if that is among `files`.
    async fn adjust(
        &self,
        service: ServiceName,
        files: &[&Service],
        action: Action,
        adjustment: Adjustment,
    ) -> Result<Deployed> {
        let file = files.iter().copied().find(|file| file.name == service);
        let work = async |locked: &LockedService<'_>| {
            executor::run_one(locked, prepare::adjusted(locked, adjustment)?, file).await
        };
        self.run(self.with_lock(service, &action.to_string(), action, work)).await
    }
}

fn refuse_hold(request: &DeployRequest) -> Result<(), Failure> {
    if request.holds { Err(only_on_hosts("`--hold`")) } else { Ok(()) }
}

#[async_trait(?Send)]
impl Backend for Cluster {
    fn hosts(&self) -> Vec<&Host> {
        vec![&self.host]
    }

    async fn plan(
        &self,
        app: &GroupFile<Runnable>,
        request: &DeployRequest,
    ) -> Result<Vec<PlanReport>> {
        refuse_hold(request)?;
        let files = app.clone().map(Service::from);
        self.run(ungrouped::check(self, &Vec::from_iter(files.services()))).await?;
        let mut plans = Vec::new();
        for service in app.services().filter(|member| !member.is_accessory()) {
            plans.push(self.run(plan::plan(self, service, request)).await?);
        }
        Ok(plans)
    }

    async fn deploy(
        &self,
        app: &GroupFile<Runnable>,
        request: &DeployRequest,
    ) -> Result<GroupReport> {
        refuse_hold(request)?;
        self.run(group::deploy(self, app, request)).await
    }

    async fn apply_accessory(&self, accessory: &Runnable, action: Action) -> Result<Deployed> {
        let request = DeployRequest::default();
        let mut resolved = self.run(ResolvedFile::new(self, accessory, &request)).await?;
        self.run(ungrouped::check(self, &[resolved.file])).await?;
        let work = async |locked: &LockedService<'_>| {
            let sequence = prepare::next_sequence(locked.api, &accessory.name.group).await?;
            let next = resolved.prepare_accessory(locked, sequence).await?;
            executor::run_one(locked, next, Some(accessory)).await
        };
        self.run(self.with_lock(accessory.name.clone(), &action.to_string(), action, work)).await
    }

    async fn abort(&self, selector: &Selector, member: Option<&Selector>) -> Result<Aborted> {
        self.run(abort::abort(self, selector, member)).await
    }

    async fn scale(&self, selector: &Selector, replicas: u32) -> Result<Deployed> {
        let service = self.single_service(selector).await?;
        refuse_accessory(&service, "has no replicas")?;
        self.adjust(service, &[], Action::Scale, Adjustment::Scale(replicas)).await
    }

    async fn switch(&self, selector: &Selector, is_stopped: bool) -> Result<Deployed> {
        let service = self.single_service(selector).await?;
        if is_stopped {
            self.adjust(service, &[], Action::Stop, Adjustment::Stop).await
        } else {
            self.adjust(service, &[], Action::Start, Adjustment::Start).await
        }
    }

    async fn restart(&self, files: &[&Service], selector: &Selector) -> Result<Deployed> {
        let service = self.single_service(selector).await?;
        self.adjust(service, files, Action::Restart, Adjustment::Restart).await
    }

    async fn replace(&self, _: &Selector, _: u32) -> Result<ServiceName> {
        Err(only_on_hosts("`--replica`").hint("restart the whole service").into())
    }

    async fn rollback(
        &self,
        files: &[&Service],
        selector: &Selector,
        to: RollbackRequest,
    ) -> Result<Deployed> {
        let service = self.single_service(selector).await?;
        refuse_accessory(&service, "has no revisions")?;
        let file = files.iter().copied().find(|file| file.name == service);
        let work = async |locked: &LockedService<'_>| {
            locked.current()?;
            let target = locked.snapshot.history().rollback_target(to.revision.as_ref());
            let target = target.ok_or_else(|| prepare::not_kept(locked, None))?;
            let rollback = [Rollback { locked, target, file }];
            let next = Rollback::prepare_all(self, &rollback, &to).await?.remove(0);
            executor::run_one(locked, next, None).await
        };
        self.run(self.with_lock(service, "rollback", Action::Rollback, work)).await
    }

    async fn delete(&self, selector: &Selector, volumes: bool) -> Result<Vec<Removed>> {
        let mut services = self.run(status::services(self, selector)).await?;
        match services.len() {
            // Of an accessory that was deleted, only claims are left, and no status shows those.
            0 => services.extend(selector.to_string().parse()),
            _ if selector.is_glob() => {}
            _ => services = [single_service(selector, services)?].into(),
        }
        let delete = async |service: ServiceName| {
            let work = async |locked: &LockedService<'_>| delete::delete(locked, volumes).await;
            match self.with_lock(service.clone(), "delete", Action::Stop, work).await {
                Ok(was_present) => {
                    Ok(was_present.then(|| Removed { host: self.host.clone(), service }))
                }
                Err(failure) => Err(HostFailure::new(&self.host, failure)),
            }
        };
        let removed = Partial::of(services.into_iter().map(delete)).await.whole()?;
        Ok(removed.into_iter().flatten().collect())
    }

    async fn status(
        &self,
        selector: &Selector,
        accessories: &[Service],
    ) -> Result<Partial<OnHost<ServiceStatus>>> {
        Ok(self.answers(self.run(status::statuses(self, selector, accessories)).await?))
    }

    /// No step has an undo here.
    async fn outstanding(&self, _: &[&Service]) -> Result<Partial<(Host, PendingUndo)>> {
        Ok(Partial::default())
    }

    async fn history(&self, selector: &Selector) -> Result<Partial<HistoryRecord>> {
        Ok(self.run(status::history(self, selector)).await?.into_iter().map(Ok).collect())
    }

    async fn logs(
        &self,
        selector: &Selector,
        request: &LogRequest,
        each: LineSink<'_, LogLine>,
    ) -> Result<()> {
        self.run(Logs::read(self, selector, request, each)).await
    }

    async fn events(
        &self,
        selector: &Selector,
        since: Option<Since>,
        tail: u32,
    ) -> Result<Box<dyn LineStream<Event>>> {
        Ok(Box::new(self.run(Events::open(self, selector, since, tail)).await?))
    }

    async fn watch(
        &self,
        selector: &Selector,
        accessories: &[Service],
        report: &dyn Fn(WatchUpdate),
    ) -> Error {
        let report = |news| report(WatchUpdate { host: self.host.clone(), installation: 0, news });
        match self.api().await {
            Ok(api) => watch::watch(self, api, selector, accessories, &report).await,
            Err(failure) => self.error(failure),
        }
    }

    async fn watch_logs(
        &self,
        selector: &Selector,
        tail: u32,
        report: LineSink<'_, LogLine>,
    ) -> Error {
        logs::watch(self, selector, tail, report).await
    }

    async fn visit(&self, selector: &Selector) -> Result<Box<dyn Console>> {
        let (service, api) = (self.single_service(selector).await?, self.run(self.api()).await?);
        Ok(Box::new(PodExec { api: api.clone(), host: self.host.clone(), service }))
    }

    async fn port_forward(&self, selector: &Selector, port: u16) -> Result<Box<dyn PortForward>> {
        let (service, api) = (self.single_service(selector).await?, self.run(self.api()).await?);
        Ok(Box::new(PodForward { api: api.clone(), service, port }))
    }

    async fn roll_back_group(&self, group: &GroupFile, to: RollbackRequest) -> Result<GroupReport> {
        self.run(group::roll_back(self, group, &to)).await
    }

    async fn uninstall(&self, group: &GroupFile) -> Result<GroupReport> {
        self.run(group::uninstall(self, group)).await
    }
}
