//! Preparing what a file declares, on all its hosts, under one name and with one image.

mod accessory;
mod lead;

use std::collections::BTreeSet;

use cutover_destination::operator;
use cutover_plan::Goal;
use cutover_plan::revision::{self, Held};
use cutover_spec::{Host, Placement, Redactor, Revision, Service, Template, Webhook};
use cutover_supply::{Replaced, replaced};
use cutover_wire::agent::{Declared, Prepared, Settings, Source};
use cutover_wire::cargo::Cargo;
use cutover_wire::report::{Image, ServiceStatus};
use cutover_wire::{Code, Failure, Progress};
use futures_util::future::try_join_all;

use crate::drift::template_on;
use crate::lock::Lease;
use crate::pool::peering::Joined;
use crate::rollout::{Pick, Rollout};
use crate::supplier::{Supplier, Supplies};
use crate::{Error, Event, HostFailure, Partial, Reach, Rolled, Sink, left_behind};

/// A file, with its secrets fetched and its revision known.
pub struct Release<'a> {
    pub service: &'a Service,
    template: Template,
    base: Revision,
    supplies: Supplies,
    webhooks: Vec<Webhook>,
}

pub fn compared(prepared: &[Prepared]) -> Vec<Vec<Held>> {
    prepared.iter().map(|prepared| prepared.held.clone()).collect()
}

/// A place after all that these rollouts' hosts hold.
pub fn next_sequence<'a>(rollouts: impl IntoIterator<Item = &'a Rollout<'a>>) -> u64 {
    let held = rollouts
        .into_iter()
        .flat_map(|rollout| &rollout.leases)
        .flat_map(|lease| &lease.locked.held);
    revision::next_sequence(held, jiff::Timestamp::now().as_millisecond().try_into().unwrap_or(0))
}

impl<'a> Release<'a> {
    pub async fn fetch(
        service: &'a Service,
        base: Option<Revision>,
        sink: &Sink,
    ) -> Result<Self, Failure> {
        let template = operator::with_secrets(service, sink).await?;
        let base = match base.filter(|_| !service.name.is_accessory()) {
            Some(base) => base,
            None => cutover_supply::revision(service).await?,
        };
        Ok(Self { service, template, base, supplies: Supplies::default(), webhooks: Vec::new() })
    }

    /// The same, with the webhooks that hosts are to post to. A plan needs none.
    pub async fn fetch_to_run(
        service: &'a Service,
        base: Option<Revision>,
        sink: &Sink,
    ) -> Result<Self, Failure> {
        let release = Self::fetch(service, base, sink).await?;
        Ok(Self { webhooks: operator::webhooks(service, sink).await, ..release })
    }

    /// Builds, finds or pushes what the hosts are to run, and finds the login for their pulls.
    pub async fn supply(&mut self, supplier: &mut Supplier<'_>) -> Result<(), Error> {
        self.supplies = supplier.supply(self.service).await?;
        Ok(())
    }

    pub fn base(&self) -> &Revision {
        &self.base
    }

    /// Whether a host that is down could fetch it later. A hold is not passed on.
    pub fn may_be_missed(&self, holds: bool) -> bool {
        self.service.placement != Placement::Each && !holds
    }

    /// Carries out a prepared change, with its hosts told of each other before and after.
    pub async fn among_peers(
        &self,
        rollout: &Rollout<'_>,
        reach: &Reach,
        change: impl Future<Output = Result<Rolled, Error>>,
    ) -> Result<Rolled, Error> {
        let joined = match Joined::new(vec![(self.service, rollout)], reach).await {
            Ok(joined) => joined,
            Err(cause) => return Err(rollout.give_up(cause).await),
        };
        let rolled = change.await?;
        if rolled.preview_token.is_none() {
            joined.settle().await;
        }
        Ok(rolled)
    }

    pub fn check_hold(&self, holds: bool) -> Result<(), Failure> {
        let (name, count) = (&self.service.name, self.service.replicas);
        let goal =
            Goal::new(name, self.base.clone(), &self.template, &self.service.policy, count, count);
        let why = match &self.template.proxy {
            _ if !holds => return Ok(()),
            None => "has no proxy, so nothing keeps work from a held replica",
            Some(_) if count == 0 => "has no replicas",
            Some(_) if goal.budget.allows_none(count) => {
                "stops its old replicas first, so nothing would serve meanwhile"
            }
            Some(_) => return Ok(()),
        };
        Err(Failure::new(Code::Usage, format!("{name} cannot be held: it {why}"))
            .hint("deploy it without `--hold`"))
    }

    pub fn declared(
        &self,
        host: &Host,
        lead: Option<&Host>,
        exact_image: Option<Image>,
    ) -> Declared {
        let Service { pull, replicas, keep, hosts, membership, policy, name, .. } = self.service;
        let keep = if name.is_accessory() { 0 } else { *keep };
        let (lead, is_lead) =
            (lead.cloned(), lead.is_some_and(|lead| self.service.is_same_host(lead, host)));
        Declared {
            revision: self.base.clone(),
            template: template_on(host, &self.template, self.service),
            pull: *pull,
            exact_image: exact_image.or_else(|| self.supplies.pushed.clone()),
            cargo: self
                .supplies
                .parcels
                .get(host)
                .and_then(|it| Some(it.as_ref().ok()?.cargo().clone())),
            login: self.supplies.login.clone(),
            replicas: *replicas,
            keeps_webhooks: self.webhooks.len() < self.service.notify.len(),
            settings: Settings {
                keep,
                hosts: hosts.clone(),
                lead,
                is_lead,
                membership: membership.clone(),
                policy: policy.clone(),
                pool: None,
                webhooks: self.webhooks.clone(),
            },
        }
    }

    /// Ships first what is to be shipped. Where the host cannot use what it had of that, it gets all.
    async fn prepare_on(
        &self,
        rollout: &Rollout<'_>,
        lease: &Lease<'_>,
        lead: Option<&Host>,
        exact_image: Option<Image>,
    ) -> Result<Prepared, HostFailure> {
        let declared = self.declared(lease.link.host(), lead, exact_image);
        let prepare = |declared| rollout.prepare_one(lease, Source::File(Box::new(declared)));
        let parcel = match self.supplies.parcels.get(lease.link.host()) {
            Some(parcel) => parcel.as_ref().map_err(|failure| lease.link.blame(failure.clone()))?,
            None => return prepare(declared).await,
        };
        let _turn = lease.link.shipping.lock().await;
        let is_whole = lease.ship(parcel, parcel.cargo()).await?;
        match prepare(declared.clone()).await {
            Err(failed) if failed.failure.code == Code::TransferFailed && !is_whole => {
                lease.report(Progress::ShippingWhole { why: failed.failure.message });
                let cargo = Cargo { is_sparing: false, ..parcel.cargo().clone() };
                lease.ship(parcel, &cargo).await?;
                prepare(Declared { cargo: Some(cargo), ..declared }).await
            }
            prepared => prepared,
        }
    }

    pub fn redactor(&self) -> Redactor {
        let passwords = self.template.proxy.iter().flat_map(|it| it.rules.passwords.values());
        Redactor::new(self.template.secrets.values().chain(passwords))
    }

    pub async fn prepare(
        &self,
        rollout: &Rollout<'_>,
        lead: Option<&Host>,
        next: u64,
        sink: &Sink,
    ) -> Result<Vec<Pick>, HostFailure> {
        self.tell_what_it_undoes(rollout, sink).await;
        let calls = rollout.leases.iter().map(|lease| self.prepare_on(rollout, lease, lead, None));
        let prepared = try_join_all(calls).await?;
        let prepared = try_join_all(self.agree_on_image(rollout, lead, prepared)).await?;
        Ok(self.name(rollout, prepared, next, sink))
    }

    /// Moves the hosts that fail from `rollout` to `lost`. Only a replicated service may lose any.
    pub async fn prepare_where_possible(
        &self,
        rollout: &mut Rollout<'_>,
        lost: &mut Vec<HostFailure>,
        next: u64,
        sink: &Sink,
    ) -> Vec<Pick> {
        self.tell_what_it_undoes(rollout, sink).await;
        let mut sift = |rollout: &mut Rollout, Partial { answers, failures }: Partial<Prepared>| {
            rollout.leases.retain(|lease| failures.iter().all(|it| it.host != *lease.link.host()));
            lost.extend(failures);
            answers
        };
        let lead = self.service.hosts.first();
        let calls = rollout.leases.iter().map(|it| self.prepare_on(rollout, it, lead, None));
        let prepared = Partial::of(calls).await;
        let prepared = sift(rollout, prepared);
        let prepared = Partial::of(self.agree_on_image(rollout, lead, prepared)).await;
        let prepared = sift(rollout, prepared);
        self.name(rollout, prepared, next, sink)
    }

    /// Warns where a host runs commits that this release lacks.
    pub async fn tell_if_older(&self, statuses: impl Iterator<Item = &ServiceStatus>, sink: &Sink) {
        let revisions: BTreeSet<_> =
            statuses.filter_map(|status| status.revision.clone()).collect();
        for live in revisions {
            if let Some(Replaced { commits }) = replaced(self.service, &self.base, &live).await {
                sink(Event::OlderCheckout { service: self.service.name.clone(), live, commits });
            }
        }
    }

    async fn tell_what_it_undoes(&self, rollout: &Rollout<'_>, sink: &Sink) {
        self.tell_if_older(rollout.before(), sink).await;
        let replicas = self.service.replicas;
        let mut counts = rollout.before().map(ServiceStatus::counts);
        if let Some((from, _)) = counts.find(|(now, declared)| now != declared && *now != replicas)
        {
            sink(Event::CountRestored { from, to: replicas });
        }
        left_behind(self.service, rollout.before()).into_iter().for_each(&**sink);
    }

    fn name(
        &self,
        rollout: &Rollout,
        prepared: Vec<Prepared>,
        next: u64,
        sink: &Sink,
    ) -> Vec<Pick> {
        let held = compared(&prepared);
        let revision = revision::name(&self.base, &held);
        if revision != self.base
            && rollout.before().all(|status| status.revision.as_ref() != Some(&revision))
        {
            sink(Event::Suffixed { base: self.base.clone(), revision: revision.clone() });
        }
        Pick::all(prepared, &revision, revision::sequence(&revision, &held, next))
    }

    /// A tag may lead to different images on different hosts. All then take the first host's.
    fn agree_on_image(
        &self,
        rollout: &Rollout<'_>,
        lead: Option<&Host>,
        prepared: Vec<Prepared>,
    ) -> Vec<impl Future<Output = Result<Prepared, HostFailure>>> {
        let first = rollout.leases.first().map(|lease| lease.link.host());
        let first = first.filter(|_| self.supplies.parcels.is_empty());
        let chosen = first.zip(prepared.first().and_then(|it| it.image.clone()));
        let each = rollout.leases.iter().zip(prepared);
        each.map(|(lease, prepared)| {
            let is_own = |image| {
                prepared.image.as_ref().is_some_and(|own| Image::is_same_release(image, own))
            };
            let other = chosen.as_ref().filter(|(_, image)| !is_own(image)).cloned();
            async move {
                let Some((first, image)) = other else { return Ok(prepared) };
                let prepared = self.prepare_on(rollout, lease, lead, Some(image)).await;
                prepared.map_err(|failed| mismatch(failed, first))
            }
        })
        .collect()
    }
}

fn mismatch(failed: HostFailure, first: &Host) -> HostFailure {
    if failed.failure.code != Code::ImageUnavailable {
        return failed;
    }
    let message = format!("the tag stands for another image here than on {first}");
    let hint =
        "use a new tag for each build, or `pull: always`, or load the same image on every host";
    let failure = Failure::new(Code::ImageMismatch, message).details([failed.failure.message]);
    HostFailure::new(&failed.host, failure.hint(hint))
}
