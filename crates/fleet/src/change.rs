//! Deploy, scale and rollback. They differ only in what each host is to prepare.

use std::collections::BTreeSet;

use cutover_plan::revision::{self, Held, Standing};
use cutover_spec::{Host, Listen, Revision, RuntimeKind, Selector, Service, ServiceName, Template};
use cutover_wire::agent::{Declared, Prepared, Source};
use cutover_wire::bridge::Access;
use cutover_wire::report::{Action, Image};
use cutover_wire::{Code, Failure};
use futures_util::future::try_join_all;

use crate::error::listed;
use crate::fleet::not_deployed;
use crate::link::Link;
use crate::lock::lock_all;
use crate::rollout::{Choice, Rollout};
use crate::{Error, Event, HostFailure, Operator, Reach, Rolled, left_behind, operator};

impl<'a> Rollout<'a> {
    async fn begin(
        links: &'a [Link],
        service: ServiceName,
        action: Action,
        reach: &Reach,
        operator: &Operator,
    ) -> Result<Self, Error> {
        let holder = operator.holding(&format!("{action:?}").to_lowercase());
        let leases = lock_all(links, &service, &holder, reach.wait_lock).await?;
        Ok(Self { service, intent: operator.intent(action), leases })
    }

    fn held(&self) -> Vec<Vec<Held>> {
        self.leases.iter().map(|lease| lease.locked.held.clone()).collect()
    }

    /// Each host's current revision. It fails where a host has none.
    fn current(&self) -> Result<Vec<&Held>, HostFailure> {
        (self.leases.iter())
            .map(|lease| {
                let current =
                    lease.locked.held.iter().find(|held| held.standing == Standing::Current);
                current.ok_or_else(|| lease.link.blame(not_deployed(&self.service)))
            })
            .collect()
    }
}

fn compared(prepared: &[Prepared]) -> Vec<Vec<Held>> {
    prepared.iter().map(|prepared| prepared.held.clone()).collect()
}

/// Fills in what depends on the host.
fn template_on(host: &Host, template: &Template, service: &Service) -> Template {
    let mut template = template.clone();
    if let Some(proxy) = &mut template.proxy {
        proxy.listen.get_or_insert(Listen::default_on(host));
    }
    if *host == Host::Local && template.runtime == RuntimeKind::Process {
        template.workdir = Some(service.folder.clone());
    }
    template
}

pub async fn deploy(
    reach: &Reach,
    operator: &Operator,
    service: &Service,
    base: Option<Revision>,
) -> Result<Rolled, Error> {
    let template = operator::with_secrets(service, &reach.sink).await?;
    let base = match base {
        Some(base) => base,
        None => operator::revision(service).await,
    };
    let links = reach.connect(Access::Deploy).await?.whole()?;
    let rollout =
        Rollout::begin(&links, service.name.clone(), Action::Deploy, reach, operator).await?;

    let before = || rollout.leases.iter().map(|lease| &lease.locked.status);
    if let Some(scaled) =
        before().find(|it| it.desired != it.declared && it.desired != service.replicas)
    {
        (reach.sink)(Event::CountRestored { from: scaled.desired, to: service.replicas });
    }
    left_behind(service, before()).into_iter().for_each(&*reach.sink);

    let source = |host: &Host, exact_image: Option<Image>| {
        Source::File(Box::new(Declared {
            revision: base.clone(),
            template: template_on(host, &template, service),
            pull: service.pull,
            exact_image,
            replicas: service.replicas,
            keep: service.keep,
            hosts: service.hosts.clone(),
        }))
    };
    let choice = async {
        let prepared = rollout.prepare(|host| source(host, None)).await?;
        let prepared = agree_on_image(&rollout, prepared, source).await?;
        let held = compared(&prepared);
        let revision = revision::name(&base, &held);
        if revision != base && before().all(|status| status.revision.as_ref() != Some(&revision)) {
            (reach.sink)(Event::Suffixed { base: base.clone(), revision: revision.clone() });
        }
        Ok(Choice { sequence: revision::sequence(&revision, &held), revision, prepared })
    };
    rollout.finish(choice.await).await
}

/// A tag may lead to different images on different hosts. All then take the first host's.
async fn agree_on_image(
    rollout: &Rollout<'_>,
    prepared: Vec<Prepared>,
    source: impl Fn(&Host, Option<Image>) -> Source,
) -> Result<Vec<Prepared>, HostFailure> {
    let (Some(first), Some(chosen)) =
        (rollout.leases.first(), prepared.first().and_then(|it| it.image.clone()))
    else {
        return Ok(prepared);
    };
    let (chosen, source) = (&chosen, &source);
    try_join_all(rollout.leases.iter().zip(prepared).map(|(lease, prepared)| async move {
        if prepared.image.as_ref().is_some_and(|image| chosen.is_same_release(image)) {
            return Ok(prepared);
        }
        let again = rollout.prepare_one(lease, source(&lease.link.host, Some(chosen.clone()))).await;
        again.map_err(|failed| match failed.failure.code {
            Code::ImageUnavailable => lease.link.blame(
                Failure::new(Code::ImageMismatch, format!("the tag stands for another image here than on {}", first.link.host))
                    .details([failed.failure.message])
                    .hint("use a new tag for each build, or `pull: always`, or load the same image on every host"),
            ),
            _ => failed,
        })
    }))
    .await
}

pub async fn scale(
    reach: &Reach,
    operator: &Operator,
    selector: &Selector,
    replicas: u32,
) -> Result<Rolled, Error> {
    let (links, service) = reach.connect_to_service(selector).await?;
    let rollout = Rollout::begin(&links, service, Action::Scale, reach, operator).await?;
    let current = rollout.current()?;
    let revisions: BTreeSet<_> = current.iter().map(|held| &held.revision).collect();
    let ([running, ..], 1) = (&current[..], revisions.len()) else {
        let hosts = rollout
            .leases
            .iter()
            .zip(&current)
            .map(|(lease, held)| format!("{} runs {}", lease.link.host, held.revision));
        let failure = Failure::new(Code::Mixed, format!("hosts are mixed: {}", listed(hosts)));
        return Err(failure
            .hint("deploy or roll back first, or scale some of them with `--limit`")
            .into());
    };
    let prepared = rollout.prepare(|_| Source::Running { replicas }).await;
    rollout
        .finish(prepared.map(|prepared| Choice {
            revision: running.revision.clone(),
            sequence: running.sequence,
            prepared,
        }))
        .await
}

pub async fn rollback(
    reach: &Reach,
    operator: &Operator,
    selector: &Selector,
    to_revision: Option<Revision>,
    current_secrets: bool,
) -> Result<Rolled, Error> {
    let (links, service) = reach.connect_to_service(selector).await?;
    let rollout = Rollout::begin(&links, service, Action::Rollback, reach, operator).await?;
    rollout.current()?;
    let held = rollout.held();
    let target = to_revision
        .or_else(|| revision::to_roll_back_to(&held))
        .ok_or_else(|| nothing_earlier(&rollout))?;
    let stored = held
        .iter()
        .flatten()
        .filter(|held| held.revision == target)
        .max_by_key(|held| held.sequence);
    let (base, sequence) = stored.map_or((&target, 0), |held| (&held.base, held.sequence));

    let prepared =
        rollout.prepare(|_| Source::Kept { revision: target.clone(), current_secrets }).await;
    let choice = prepared.map(|prepared| {
        let names: BTreeSet<_> =
            prepared.iter().flat_map(|it| it.differing_secrets.clone()).collect();
        let is_altered = current_secrets && !names.is_empty();
        if !names.is_empty() {
            let names = names.into_iter().collect();
            (reach.sink)(Event::SecretsDiffer {
                revision: target.clone(),
                names,
                keeps_current: current_secrets,
            });
        }
        let revision =
            if is_altered { revision::name(base, &compared(&prepared)) } else { target.clone() };
        Choice { revision, sequence, prepared }
    });
    rollout.finish(choice).await
}

fn nothing_earlier(rollout: &Rollout) -> Failure {
    let kept: BTreeSet<_> =
        rollout.leases.iter().flat_map(|lease| &lease.locked.status.kept).collect();
    let failure = Failure::new(
        Code::NoSuchRevision,
        format!("no earlier revision of {} is kept on every host", rollout.service),
    );
    failure.hint(match kept.is_empty() {
        true => "deploy the one that you want".to_owned(),
        false => format!("name one with `--to-revision`: {}", listed(kept)),
    })
}
