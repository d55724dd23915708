//! One namespace of a cluster, as a destination.

use std::time::Duration;

use async_trait::async_trait;
use cutover_backend::group::GroupReport;
use cutover_backend::watch::WatchUpdate;
use cutover_backend::{
    Backend, Console, Deployed, Error, EventSink, EventSource, HistoryRecord, HostFailure,
    LineSink, LineStream, OnHost, Operator, Partial, PlanReport, ProgressEvent, Removed,
    RollbackRequest, refuse_accessory, the_only,
};
use cutover_protocol::agent::Since;
use cutover_protocol::report::{Action, Event, LogLine, ServiceStatus};
use cutover_protocol::runner::PendingUndo;
use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::{
    GroupFile, Host, Kubernetes, Revision, Selector, Service, ServiceName, ShortName,
};
use tokio::sync::OnceCell;

use crate::api::Api;
use crate::change::{Change, Pick};
use crate::commands::next_sequence;
use crate::console::Visit;
use crate::events::Events;
use crate::found::Found;
use crate::lease::{Claim, Lease};
use crate::logs::Logs;
use crate::names;
use crate::refusal::only_on_hosts;

type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Cluster {
    settings: Kubernetes,
    api: OnceCell<Api>,
    pub(crate) host: Host,
    pub(crate) operator: Operator,
    pub(crate) wait_lock: Duration,
    pub(crate) sink: EventSink,
    /// A member may start with empty volumes where it had data.
    pub(crate) allows_empty: bool,
}

impl Cluster {
    /// It connects at the first call.
    pub fn new(
        settings: Kubernetes,
        wait_lock: Duration,
        allows_empty: bool,
        sink: EventSink,
    ) -> Self {
        let (api, host, operator) =
            (OnceCell::new(), Kubernetes::host(), Operator::of_this_machine());
        Self { settings, api, host, operator, wait_lock, sink, allows_empty }
    }

    pub(crate) async fn api(&self) -> Result<&Api, Failure> {
        self.api.get_or_try_init(|| Api::connect(&self.settings)).await
    }

    /// What is the command's own fault is not put down to the cluster.
    pub(crate) fn blame(&self, failure: Failure) -> Error {
        match failure.code {
            Code::Usage
            | Code::SecretUnavailable
            | Code::BuildFailed
            | Code::PushFailed
            | Code::NoBuilder => failure.into(),
            _ => HostFailure::new(&self.host, failure).into(),
        }
    }

    async fn blaming<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        work.await.map_err(|failure| self.blame(failure))
    }

    pub(crate) fn tag<T>(&self, values: impl IntoIterator<Item = T>) -> Partial<OnHost<T>> {
        values.into_iter().map(|value| Ok(OnHost { host: self.host.clone(), value })).collect()
    }

    pub(crate) async fn acquire(
        &self,
        claim: Claim,
        member: Option<ShortName>,
    ) -> Result<Lease, Failure> {
        let place = EventSource { host: self.host.clone(), member };
        let tell = |holder| {
            (self.sink)(ProgressEvent::Host(place.clone(), Progress::WaitingForLock { holder }))
        };
        claim.acquire(self.api().await?, tell).await
    }

    /// The caller must release its lease.
    pub(crate) async fn begin(
        &self,
        service: ServiceName,
        action: Action,
        command: &str,
        member: Option<ShortName>,
    ) -> Result<Change<'_>, Failure> {
        let claim = Claim {
            name: names::of_records(&service),
            labels: names::labels(&service),
            subject: service.to_string(),
            holder: self.operator.as_holder(command),
            wait: self.wait_lock,
        };
        let (api, lease) = (self.api().await?, self.acquire(claim, member.clone()).await?);
        let intent = self.operator.intent(action);
        match Found::fetch(api, &service).await {
            Ok(found) => Ok(Change {
                cluster: self,
                api,
                service,
                member,
                lease,
                intent,
                found,
                staged: None,
            }),
            Err(failure) => {
                lease.release().await;
                Err(failure)
            }
        }
    }

    async fn locked<T>(
        &self,
        service: ServiceName,
        (command, action): (&str, Action),
        work: impl AsyncFnOnce(&mut Change<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut change = self.begin(service, action, command, None).await?;
        let outcome = work(&mut change).await;
        change.lease.release().await;
        outcome
    }

    async fn the_one(&self, selector: &Selector) -> Result<ServiceName, Failure> {
        the_only(selector, self.services(selector).await?)
    }

    /// Runs another form of what is stored, with the steps of its file if that is among `files`.
    async fn adjust(
        &self,
        selector: &Selector,
        (action, files): (Action, &[&Service]),
        pick: impl AsyncFnOnce(&Change<'_>) -> Result<Pick, Failure>,
    ) -> Result<Deployed> {
        let work = async |change: &mut Change<'_>| {
            let file = files.iter().copied().find(|it| it.name == change.service);
            change.carry_out(pick(change).await?, file).await
        };
        self.blaming(async {
            self.locked(self.the_one(selector).await?, (&action.to_string(), action), work).await
        })
        .await
    }
}

fn check_deploy(service: &Service, holds: bool) -> Result<(), Failure> {
    refuse_accessory(&service.name, "no deploy recreates one")?;
    if holds { Err(only_on_hosts("`--hold`")) } else { Ok(()) }
}

#[async_trait(?Send)]
impl Backend for Cluster {
    fn hosts(&self) -> Vec<&Host> {
        vec![&self.host]
    }

    async fn plan(
        &self,
        service: &Service,
        base: Option<Revision>,
        holds: bool,
    ) -> Result<PlanReport> {
        check_deploy(service, holds)?;
        self.blaming(self.forecast(service, base)).await
    }

    async fn deploy(
        &self,
        service: &Service,
        base: Option<Revision>,
        holds: bool,
    ) -> Result<Deployed> {
        check_deploy(service, holds)?;
        let mut fetched = self.blaming(self.fetch(service, base)).await?;
        self.blaming(self.build(&mut fetched)).await?;
        let work = async |change: &mut Change<'_>| {
            let next = self.next_sequence_in(&service.name.group).await?;
            let pick = change.pick_file(&mut fetched, next).await?;
            change.carry_out(pick, Some(service)).await
        };
        self.blaming(self.locked(service.name.clone(), ("deploy", Action::Deploy), work)).await
    }

    async fn apply_accessory(&self, accessory: &Service, action: Action) -> Result<Deployed> {
        let mut fetched = self.blaming(self.fetch(accessory, None)).await?;
        let work = async |change: &mut Change<'_>| {
            let pick = change.pick_accessory(&mut fetched, next_sequence([&change.found])).await?;
            change.carry_out(pick, Some(accessory)).await
        };
        self.blaming(self.locked(accessory.name.clone(), (&action.to_string(), action), work)).await
    }

    async fn scale(&self, selector: &Selector, replicas: u32) -> Result<Deployed> {
        let pick = async |it: &Change<'_>| {
            refuse_accessory(&it.service, "has no replicas").and_then(|()| it.scaled(replicas))
        };
        self.adjust(selector, (Action::Scale, &[]), pick).await
    }

    async fn switch(&self, selector: &Selector, is_stopped: bool) -> Result<Deployed> {
        let action = if is_stopped { Action::Stop } else { Action::Start };
        self.adjust(selector, (action, &[]), async |change| change.switched(is_stopped)).await
    }

    async fn restart(&self, files: &[&Service], selector: &Selector) -> Result<Deployed> {
        self.adjust(selector, (Action::Restart, files), async |change| change.restarted()).await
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
        let pick = async |change: &Change<'_>| {
            refuse_accessory(&change.service, "has no revisions")?;
            let (target, changes) = change.rollback_target(&to)?;
            let secrets = to.choose_secrets(vec![changes], &self.sink).await?;
            let file = files.iter().copied().find(|it| it.name == change.service);
            change.rolled_back(target, secrets, file)
        };
        self.adjust(selector, (Action::Rollback, &[]), pick).await
    }

    async fn delete(&self, selector: &Selector, volumes: bool) -> Result<Vec<Removed>> {
        let mut services = self.blaming(self.services(selector)).await?;
        match services.len() {
            // Of an accessory that was deleted, only claims are left, and no status shows those.
            0 => services.extend(selector.to_string().parse()),
            _ if selector.is_glob() => {}
            _ => services = [the_only(selector, services)?].into(),
        }
        let delete = async |service: ServiceName| {
            let work = async |change: &mut Change<'_>| change.delete(volumes).await;
            let was_present = self.locked(service.clone(), ("delete", Action::Stop), work).await;
            let removed =
                was_present.map(|it| it.then(|| Removed { host: self.host.clone(), service }));
            removed.map_err(|failure| HostFailure::new(&self.host, failure))
        };
        Ok(Partial::of(services.into_iter().map(delete))
            .await
            .whole()?
            .into_iter()
            .flatten()
            .collect())
    }

    async fn status(
        &self,
        selector: &Selector,
        accessories: &[Service],
    ) -> Result<Partial<OnHost<ServiceStatus>>> {
        Ok(self.tag(self.blaming(self.statuses(selector, accessories)).await?))
    }

    /// No step has an undo here.
    async fn outstanding(&self, _: &[&Service]) -> Result<Partial<(Host, PendingUndo)>> {
        Ok(Partial::default())
    }

    async fn history(&self, selector: &Selector) -> Result<Partial<HistoryRecord>> {
        Ok(self.blaming(self.records(selector)).await?.into_iter().map(Ok).collect())
    }

    async fn logs(&self, selector: &Selector, tail: u32) -> Result<Box<dyn LineStream<LogLine>>> {
        Ok(Box::new(self.blaming(Logs::open(self, selector, tail)).await?))
    }

    async fn events(
        &self,
        selector: &Selector,
        since: Option<Since>,
        tail: u32,
    ) -> Result<Box<dyn LineStream<Event>>> {
        Ok(Box::new(self.blaming(Events::open(self, selector, since, tail)).await?))
    }

    async fn watch(
        &self,
        selector: &Selector,
        accessories: &[Service],
        tell: &dyn Fn(WatchUpdate),
    ) -> Error {
        let tell = |news| tell(WatchUpdate { host: self.host.clone(), installation: 0, news });
        match self.api().await {
            Ok(api) => self.keep_watching(api, selector, accessories, &tell).await,
            Err(failure) => self.blame(failure),
        }
    }

    async fn watch_logs(
        &self,
        selector: &Selector,
        tail: u32,
        tell: LineSink<'_, LogLine>,
    ) -> Error {
        crate::watch::keep_following(async || self.logs(selector, tail).await, |it| it.time, tell)
            .await
    }

    async fn visit(&self, selector: &Selector) -> Result<Box<dyn Console>> {
        let (service, api) =
            (self.blaming(self.the_one(selector)).await?, self.blaming(self.api()).await?);
        Ok(Box::new(Visit { api: api.clone(), host: self.host.clone(), service }))
    }

    async fn install(
        &self,
        group: &GroupFile,
        base: Option<Revision>,
        start_accessories: bool,
    ) -> Result<GroupReport> {
        self.blaming(self.install_group(group, base, start_accessories)).await
    }

    async fn roll_back_group(&self, group: &GroupFile, to: RollbackRequest) -> Result<GroupReport> {
        self.blaming(self.return_group(group, &to)).await
    }

    async fn uninstall(&self, group: &GroupFile) -> Result<GroupReport> {
        self.blaming(self.uninstall_group(group)).await
    }
}
