//! The commands that change one service. They differ only in what each host is to prepare.

use std::collections::BTreeSet;

use cutover_backend::{RollbackRequest, SecretChanges, SecretChoice, refuse_accessory};
use cutover_plan::revision::{self, StoredRevision};
use cutover_protocol::agent::{PrepareSource, Replace};
use cutover_protocol::bridge::Access;
use cutover_protocol::report::Action;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Revision, Selector, Service, ServiceName};

use crate::agent_client::AgentClient;
use crate::hooks::{self, Crossing, Departure, Masks};
use crate::listed;
use crate::lock::Lease;
use crate::lock::numbered;
use crate::placement::placing::Order;
use crate::release::{Release, Resolved, compared, next_sequence};
use crate::rollout::{PreparedRevision, Rollout};
use crate::transfer::artifacts::Supplier;
use crate::{
    Deployed, Error, EventSink, HostFailure, Operator, Partial, ProgressEvent, SshBackend,
};

impl<'a> Rollout<'a> {
    pub(crate) async fn begin(
        clients: impl IntoIterator<Item = &'a AgentClient>,
        service: ServiceName,
        action: Action,
        backend: &SshBackend,
        operator: &Operator,
    ) -> Result<Self, Error> {
        let leases =
            backend.lock_request(operator, action).service(clients, &service, None, None).await?;
        Ok(Self {
            service,
            intent: numbered(operator.intent(action), &leases),
            leases,
            policy: None,
        })
    }

    pub(crate) async fn of_release(
        clients: &'a [AgentClient],
        release: &Release<'_>,
        backend: &SshBackend,
        operator: &Operator,
    ) -> Result<Self, Error> {
        let (file, claim) = (release.service, backend.lock_request(operator, Action::Deploy));
        let leases = claim.service(clients, &file.name, None, Some(release.base())).await?;
        let intent = numbered(operator.intent(Action::Deploy), &leases);
        let policy = Some(file.policy.clone());
        let mut rollout = Self { service: file.name.clone(), intent, leases, policy };
        rollout.place(Order::File(file), backend)?;
        Ok(rollout)
    }

    /// For a change of what is deployed, over the hosts that it is placed on.
    pub(crate) async fn of_deployed(
        clients: &'a [AgentClient],
        service: ServiceName,
        action: Action,
        backend: &SshBackend,
        operator: &Operator,
    ) -> Result<Self, Error> {
        let mut rollout = Self::begin(clients, service, action, backend, operator).await?;
        rollout.place(Order::AsStored, backend)?;
        Ok(rollout)
    }

    /// Finishes in the batches and with the steps of the service's file, if that is among `files`.
    pub(crate) async fn finish_as_filed(
        self,
        picks: Result<Vec<PreparedRevision>, HostFailure>,
        files: &[&'a Service],
        backend: &SshBackend,
    ) -> Result<Deployed, Error> {
        let Some(file) = files.iter().find(|it| it.name == self.service && !it.strategy.is_plain())
        else {
            return self.finish(picks).await;
        };
        let picks = self.picked(picks).await?;
        let masks = Masks::gather(self.leases.iter().map(|lease| lease.client), files, &[]).await;
        let (lost, vanguard) = Default::default();
        let departure = Departure { file, rollout: self, picks, lost, vanguard, masks };
        Crossing::begin(departure, backend).await?.run().await
    }

    /// The one revision that all hosts run.
    fn running(&self) -> Result<&StoredRevision, Error> {
        let current = self.current()?;
        match current.split_first() {
            Some((first, rest)) if rest.iter().all(|held| held.revision == first.revision) => {
                Ok(first)
            }
            _ => {
                let hosts =
                    self.leases.iter().zip(&current).map(|(lease, held)| {
                        format!("{} runs {}", lease.client.host(), held.revision)
                    });
                let failure =
                    Failure::new(Code::Mixed, format!("hosts are mixed: {}", listed(hosts)));
                Err(failure
                    .hint("deploy or roll back first, or choose hosts with `--limit`")
                    .into())
            }
        }
    }

    /// Changes each host's current revision, whichever that is.
    async fn adjust(&self, source: PrepareSource) -> Result<Deployed, Error> {
        self.current()?;
        let prepared = self.prepare(|_| source.clone()).await;
        self.finish(prepared.and_then(|prepared| self.pick_current(prepared))).await
    }

    /// Prepares the revision as it ran, with its own secrets.
    pub(crate) async fn prepare_rollback(
        &self,
        target: &Revision,
        sink: &EventSink,
    ) -> Result<Vec<PreparedRevision>, HostFailure> {
        let held = self.held();
        let is_pooled = self.before().any(|status| status.pool.is_some());
        let each = held.chunks(1).filter(|_| is_pooled).filter_map(revision::to_roll_back_to);
        let lacks =
            |it: &Revision| held.iter().any(|host| host.iter().all(|held| held.revision != *it));
        if let Some(revision) = each.filter(lacks).find(|it| it != target) {
            sink(ProgressEvent::PassedOver { revision });
        }
        let source = PrepareSource::Kept { revision: target.clone(), current_secrets: false };
        let prepared = self.prepare(|_| source.clone()).await?;
        Ok(PreparedRevision::all(
            prepared,
            target,
            self.stored(target).map_or(0, |held| held.sequence),
        ))
    }

    fn stored(&self, revision: &Revision) -> Option<&StoredRevision> {
        let held = self.leases.iter().flat_map(|lease| &lease.locked.held);
        held.filter(|held| held.revision == *revision).max_by_key(|held| held.sequence)
    }

    pub(crate) fn secret_changes(
        &self,
        target: &Revision,
        picks: &[PreparedRevision],
    ) -> SecretChanges {
        let names: BTreeSet<_> =
            picks.iter().flat_map(|pick| pick.prepared.differing_secrets.clone()).collect();
        let (service, revision) = (self.service.clone(), target.clone());
        SecretChanges { service, revision, names: names.into_iter().collect() }
    }

    /// With the current secrets, a prepared rollback is another spec, and so gets another name.
    pub(crate) async fn apply_secret_choice(
        &self,
        target: &Revision,
        picks: Vec<PreparedRevision>,
        choice: SecretChoice,
    ) -> Result<Vec<PreparedRevision>, HostFailure> {
        if choice == SecretChoice::Old || self.secret_changes(target, &picks).names.is_empty() {
            return Ok(picks);
        }
        let source = PrepareSource::Kept { revision: target.clone(), current_secrets: true };
        let prepared = self.prepare(|_| source.clone()).await?;
        let (base, sequence) =
            self.stored(target).map_or((target, 0), |held| (&held.base, held.sequence));
        let revision = revision::name(base, &compared(&prepared));
        Ok(PreparedRevision::all(prepared, &revision, sequence))
    }

    /// What a rollback has committed without its command hearing of it. The rerun of that command must
    /// not go a step further.
    pub(crate) fn untold_rollback(&self) -> Option<Revision> {
        self.before().find(|status| status.has_untold_rollback)?.revision.clone()
    }

    pub(crate) fn nothing_earlier(&self) -> Failure {
        let kept: BTreeSet<_> = self.before().flat_map(|status| &status.kept).collect();
        let failure = Failure::new(
            Code::NoSuchRevision,
            format!("no earlier revision of {} is kept on every host", self.service),
        );
        failure.hint(match kept.is_empty() {
            true => "deploy the one that you want".to_owned(),
            false => format!("name one with `--to-revision`: {}", listed(kept)),
        })
    }
}

pub async fn deploy(
    backend: &SshBackend,
    operator: &Operator,
    service: &Service,
    base: Option<Revision>,
    holds: bool,
) -> Result<Deployed, Error> {
    refuse_accessory(&service.name, "no deploy recreates one")?;
    let mut release = Release::fetch_to_run(service, base, &backend.sink).await?;
    release.check_hold(holds)?;
    release.supply(&mut Supplier::new(backend)).await?;
    if !service.strategy.is_plain() {
        return hooks::deploy(&release, backend, operator, holds).await;
    }
    let (ref backend, clients) =
        backend.connect_excusing(Access::Deploy, |_| release.may_be_missed(holds)).await?;
    let rollout = Rollout::of_release(&clients, &release, backend, operator).await?;
    let lead = release.lead(&rollout, backend).await?;
    let (next, resolved) = (next_sequence([&rollout]), Resolved::default());
    let picks = rollout
        .picked(release.prepare(&rollout, lead.as_ref(), next, &resolved, &backend.sink).await)
        .await?;
    let change = async {
        match holds && rollout.replaces(&picks) {
            true => rollout.hold(&picks).await,
            false => rollout.finish(Ok(picks)).await,
        }
    };
    release.among_peers(&rollout, backend, change).await
}

/// Creates or starts an accessory from its file; or, for a restart, recreates it from there.
pub async fn apply_accessory(
    backend: &SshBackend,
    operator: &Operator,
    accessory: &Service,
    action: Action,
) -> Result<Deployed, Error> {
    let mut release = Release::fetch_to_run(accessory, None, &backend.sink).await?;
    let clients = backend.connect(Access::Deploy).await?.whole()?;
    let rollout =
        Rollout::begin(&clients, accessory.name.clone(), action, backend, operator).await?;
    if action == Action::Restart {
        rollout.current()?;
    }
    crate::host_change::check_accessory(accessory, &rollout, &clients, backend).await?;
    release.supply_accessory(&rollout, &mut Supplier::new(backend)).await?;
    let picks = rollout.picked(release.prepare_accessory(&rollout, &backend.sink).await).await?;
    release.among_peers(&rollout, backend, rollout.finish(Ok(picks))).await
}

pub async fn scale(
    backend: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    replicas: u32,
) -> Result<Deployed, Error> {
    let (ref backend, clients, service) = backend.connect_to_pool(selector).await?;
    refuse_accessory(&service, "has no replicas")?;
    let mut rollout = Rollout::begin(&clients, service, Action::Scale, backend, operator).await?;
    rollout.running()?;
    rollout.place(Order::Total(replicas), backend)?;
    rollout.adjust(PrepareSource::Scaled { replicas }).await
}

/// Stops or starts what is deployed.
pub async fn switch(
    backend: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    is_stopped: bool,
) -> Result<Deployed, Error> {
    let (ref backend, clients, service) = backend.connect_to_pool(selector).await?;
    let action = if is_stopped { Action::Stop } else { Action::Start };
    Rollout::of_deployed(&clients, service, action, backend, operator)
        .await?
        .adjust(PrepareSource::Switched { is_stopped })
        .await
}

/// Rolls the running revision, as it is stored, under a suffix.
pub async fn restart(
    backend: &SshBackend,
    files: &[&Service],
    operator: &Operator,
    selector: &Selector,
) -> Result<Deployed, Error> {
    let (ref backend, clients, service) = backend.connect_to_pool(selector).await?;
    let rollout =
        Rollout::of_deployed(&clients, service, Action::Restart, backend, operator).await?;
    let current = rollout.current()?;
    let running = match current.first() {
        Some(first) if rollout.service.is_accessory() => first,
        _ => rollout.running()?,
    };
    let name = |prepared: Vec<_>| {
        let revision = revision::name(&running.base, &compared(&prepared));
        PreparedRevision::all(prepared, &revision, running.sequence)
    };
    let picks = rollout.prepare(|_| PrepareSource::Restarted).await.map(name);
    rollout.finish_as_filed(picks, files, backend).await
}

/// Replaces the replica of one index on each host, and gives the service's name.
pub async fn replace(
    backend: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    index: u32,
) -> Result<ServiceName, Error> {
    let (clients, service) = backend.connect_to_service(selector).await?;
    refuse_accessory(&service, "has no replicas")?;
    let rollout = Rollout::begin(&clients, service, Action::Restart, backend, operator).await?;
    let mut leases: Vec<_> = rollout.leases.iter().collect();
    if rollout.before().any(|status| status.is_singleton) {
        leases.retain(|lease| lease.locked.status.desired > 0);
    }
    // Shares differ, so only some hosts may have that index.
    let has_it = |lease: &&Lease| lease.locked.status.replicas.iter().any(|it| it.index == index);
    if rollout.before().any(|status| status.spread().is_some()) && leases.iter().any(has_it) {
        leases.retain(has_it);
    }
    let replace = leases.iter().map(|lease| {
        lease.run(Replace { turn: lease.generation(), intent: rollout.intent.clone(), index })
    });
    Partial::of(replace).await.whole()?;
    Ok(rollout.service.clone())
}

pub async fn rollback(
    backend: &SshBackend,
    files: &[&Service],
    operator: &Operator,
    selector: &Selector,
    to: RollbackRequest,
) -> Result<Deployed, Error> {
    let (ref backend, clients, service) = backend.connect_to_pool(selector).await?;
    refuse_accessory(&service, "has no revisions")?;
    let rollout =
        Rollout::of_deployed(&clients, service, Action::Rollback, backend, operator).await?;
    rollout.current()?;
    let target = to
        .revision
        .clone()
        .or(rollout.untold_rollback())
        .or_else(|| revision::to_roll_back_to(&rollout.held()))
        .ok_or_else(|| rollout.nothing_earlier())?;
    let picks = rollout.picked(rollout.prepare_rollback(&target, &backend.sink).await).await?;
    let changes = vec![rollout.secret_changes(&target, &picks)];
    let choice = to.choose_secrets(changes, &backend.sink).await?;
    let picks = rollout.apply_secret_choice(&target, picks, choice).await;
    rollout.finish_as_filed(picks, files, backend).await
}
