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
use crate::crossing::{self, Crossing, Departure, Masks};
use crate::listed;
use crate::lock::Lease;
use crate::lock::numbered;
use crate::placement::placing::Order;
use crate::release::{Release, Resolved, compared, next_sequence};
use crate::rollout::{Pick, Rollout};
use crate::supplier::Supplier;
use crate::{
    Deployed, Error, EventSink, HostFailure, Operator, Partial, ProgressEvent, SshBackend,
};

impl<'a> Rollout<'a> {
    pub(crate) async fn begin(
        links: impl IntoIterator<Item = &'a AgentClient>,
        service: ServiceName,
        action: Action,
        reach: &SshBackend,
        operator: &Operator,
    ) -> Result<Self, Error> {
        let leases = reach.claim_for(operator, action).service(links, &service, None, None).await?;
        Ok(Self {
            service,
            intent: numbered(operator.intent(action), &leases),
            leases,
            policy: None,
        })
    }

    pub(crate) async fn of_release(
        links: &'a [AgentClient],
        release: &Release<'_>,
        reach: &SshBackend,
        operator: &Operator,
    ) -> Result<Self, Error> {
        let (file, claim) = (release.service, reach.claim_for(operator, Action::Deploy));
        let leases = claim.service(links, &file.name, None, Some(release.base())).await?;
        let intent = numbered(operator.intent(Action::Deploy), &leases);
        let policy = Some(file.policy.clone());
        let mut rollout = Self { service: file.name.clone(), intent, leases, policy };
        rollout.place(Order::File(file), reach)?;
        Ok(rollout)
    }

    /// For a change of what is deployed, over the hosts that it is placed on.
    pub(crate) async fn of_deployed(
        links: &'a [AgentClient],
        service: ServiceName,
        action: Action,
        reach: &SshBackend,
        operator: &Operator,
    ) -> Result<Self, Error> {
        let mut rollout = Self::begin(links, service, action, reach, operator).await?;
        rollout.place(Order::AsStored, reach)?;
        Ok(rollout)
    }

    /// Finishes in the batches and with the steps of the service's file, if that is among `files`.
    pub(crate) async fn finish_as_filed(
        self,
        picks: Result<Vec<Pick>, HostFailure>,
        files: &[&'a Service],
        reach: &SshBackend,
    ) -> Result<Deployed, Error> {
        let Some(file) = files.iter().find(|it| it.name == self.service && !it.strategy.is_plain())
        else {
            return self.finish(picks).await;
        };
        let picks = self.picked(picks).await?;
        let masks = Masks::gather(self.leases.iter().map(|lease| lease.link), files, &[]).await;
        let (lost, vanguard) = Default::default();
        let departure = Departure { file, rollout: self, picks, lost, vanguard, masks };
        Crossing::begin(departure, reach).await?.run().await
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
                        format!("{} runs {}", lease.link.host(), held.revision)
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
    ) -> Result<Vec<Pick>, HostFailure> {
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
        Ok(Pick::all(prepared, target, self.stored(target).map_or(0, |held| held.sequence)))
    }

    fn stored(&self, revision: &Revision) -> Option<&StoredRevision> {
        let held = self.leases.iter().flat_map(|lease| &lease.locked.held);
        held.filter(|held| held.revision == *revision).max_by_key(|held| held.sequence)
    }

    pub(crate) fn secret_changes(&self, target: &Revision, picks: &[Pick]) -> SecretChanges {
        let names: BTreeSet<_> =
            picks.iter().flat_map(|pick| pick.prepared.differing_secrets.clone()).collect();
        let (service, revision) = (self.service.clone(), target.clone());
        SecretChanges { service, revision, names: names.into_iter().collect() }
    }

    /// With the current secrets, a prepared rollback is another spec, and so gets another name.
    pub(crate) async fn apply_secret_choice(
        &self,
        target: &Revision,
        picks: Vec<Pick>,
        choice: SecretChoice,
    ) -> Result<Vec<Pick>, HostFailure> {
        if choice == SecretChoice::Old || self.secret_changes(target, &picks).names.is_empty() {
            return Ok(picks);
        }
        let source = PrepareSource::Kept { revision: target.clone(), current_secrets: true };
        let prepared = self.prepare(|_| source.clone()).await?;
        let (base, sequence) =
            self.stored(target).map_or((target, 0), |held| (&held.base, held.sequence));
        let revision = revision::name(base, &compared(&prepared));
        Ok(Pick::all(prepared, &revision, sequence))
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
    reach: &SshBackend,
    operator: &Operator,
    service: &Service,
    base: Option<Revision>,
    holds: bool,
) -> Result<Deployed, Error> {
    refuse_accessory(&service.name, "no deploy recreates one")?;
    let mut release = Release::fetch_to_run(service, base, &reach.sink).await?;
    release.check_hold(holds)?;
    release.supply(&mut Supplier::new(reach)).await?;
    if !service.strategy.is_plain() {
        return crossing::deploy(&release, reach, operator, holds).await;
    }
    let (ref reach, links) =
        reach.connect_excusing(Access::Deploy, |_| release.may_be_missed(holds)).await?;
    let rollout = Rollout::of_release(&links, &release, reach, operator).await?;
    let lead = release.lead(&rollout, reach).await?;
    let (next, resolved) = (next_sequence([&rollout]), Resolved::default());
    let picks = rollout
        .picked(release.prepare(&rollout, lead.as_ref(), next, &resolved, &reach.sink).await)
        .await?;
    let change = async {
        match holds && rollout.replaces(&picks) {
            true => rollout.hold(&picks).await,
            false => rollout.finish(Ok(picks)).await,
        }
    };
    release.among_peers(&rollout, reach, change).await
}

/// Creates or starts an accessory from its file; or, for a restart, recreates it from there.
pub async fn apply_accessory(
    reach: &SshBackend,
    operator: &Operator,
    accessory: &Service,
    action: Action,
) -> Result<Deployed, Error> {
    let mut release = Release::fetch_to_run(accessory, None, &reach.sink).await?;
    let links = reach.connect(Access::Deploy).await?.whole()?;
    let rollout = Rollout::begin(&links, accessory.name.clone(), action, reach, operator).await?;
    if action == Action::Restart {
        rollout.current()?;
    }
    crate::host_change::check_accessory(accessory, &rollout, &links, reach).await?;
    release.supply_accessory(&rollout, &mut Supplier::new(reach)).await?;
    let picks = rollout.picked(release.prepare_accessory(&rollout, &reach.sink).await).await?;
    release.among_peers(&rollout, reach, rollout.finish(Ok(picks))).await
}

pub async fn scale(
    reach: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    replicas: u32,
) -> Result<Deployed, Error> {
    let (ref reach, links, service) = reach.connect_to_pool(selector).await?;
    refuse_accessory(&service, "has no replicas")?;
    let mut rollout = Rollout::begin(&links, service, Action::Scale, reach, operator).await?;
    rollout.running()?;
    rollout.place(Order::Total(replicas), reach)?;
    rollout.adjust(PrepareSource::Scaled { replicas }).await
}

/// Stops or starts what is deployed.
pub async fn switch(
    reach: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    is_stopped: bool,
) -> Result<Deployed, Error> {
    let (ref reach, links, service) = reach.connect_to_pool(selector).await?;
    let action = if is_stopped { Action::Stop } else { Action::Start };
    Rollout::of_deployed(&links, service, action, reach, operator)
        .await?
        .adjust(PrepareSource::Switched { is_stopped })
        .await
}

/// Rolls the running revision, as it is stored, under a suffix.
pub async fn restart(
    reach: &SshBackend,
    files: &[&Service],
    operator: &Operator,
    selector: &Selector,
) -> Result<Deployed, Error> {
    let (ref reach, links, service) = reach.connect_to_pool(selector).await?;
    let rollout = Rollout::of_deployed(&links, service, Action::Restart, reach, operator).await?;
    let current = rollout.current()?;
    let running = match current.first() {
        Some(first) if rollout.service.is_accessory() => first,
        _ => rollout.running()?,
    };
    let name = |prepared: Vec<_>| {
        let revision = revision::name(&running.base, &compared(&prepared));
        Pick::all(prepared, &revision, running.sequence)
    };
    let picks = rollout.prepare(|_| PrepareSource::Restarted).await.map(name);
    rollout.finish_as_filed(picks, files, reach).await
}

/// Replaces the replica of one index on each host, and gives the service's name.
pub async fn replace(
    reach: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    index: u32,
) -> Result<ServiceName, Error> {
    let (links, service) = reach.connect_to_service(selector).await?;
    refuse_accessory(&service, "has no replicas")?;
    let rollout = Rollout::begin(&links, service, Action::Restart, reach, operator).await?;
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
        lease.run(Replace { turn: lease.turn(), intent: rollout.intent.clone(), index })
    });
    Partial::of(replace).await.whole()?;
    Ok(rollout.service.clone())
}

pub async fn rollback(
    reach: &SshBackend,
    files: &[&Service],
    operator: &Operator,
    selector: &Selector,
    to: RollbackRequest,
) -> Result<Deployed, Error> {
    let (ref reach, links, service) = reach.connect_to_pool(selector).await?;
    refuse_accessory(&service, "has no revisions")?;
    let rollout = Rollout::of_deployed(&links, service, Action::Rollback, reach, operator).await?;
    rollout.current()?;
    let target = to
        .revision
        .clone()
        .or(rollout.untold_rollback())
        .or_else(|| revision::to_roll_back_to(&rollout.held()))
        .ok_or_else(|| rollout.nothing_earlier())?;
    let picks = rollout.picked(rollout.prepare_rollback(&target, &reach.sink).await).await?;
    let changes = vec![rollout.secret_changes(&target, &picks)];
    let choice = to.choose_secrets(changes, &reach.sink).await?;
    let picks = rollout.apply_secret_choice(&target, picks, choice).await;
    rollout.finish_as_filed(picks, files, reach).await
}
