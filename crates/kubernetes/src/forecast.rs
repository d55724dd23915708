//! What a deploy would do. The server judges each object, and stores none.

use std::time::Duration;

use cutover_backend::{Difference, HostTarget, PlanReport, PlannedStep};
use cutover_protocol::agent::Previewed;
use cutover_protocol::{Code, Failure};
use cutover_spec::{
    ArtifactSource, Batching, Revision, RolloutPolicy, RolloutStrategy, Service, WorkloadKind,
};

use crate::aliases::Aliases;
use crate::api::Kind;
use crate::claims::Claims;
use crate::found::Found;
use crate::{Cluster, claims, classes, lease, names, objects};

const RECENT_STARTS: usize = 5;

/// The objects that a deploy would change.
async fn drifting(claims: &Claims<'_>) -> Result<Vec<String>, Failure> {
    let (api, shape) = (claims.api, claims.shape);
    objects::check(api, shape).await?;
    claims.check().await?;
    classes::check_ingress(api, shape.release).await?;
    let mut drifting = Vec::new();
    for object in [shape.supplies(), vec![shape.workload()], shape.surroundings()].concat() {
        let object = classes::with_default_class(api, object).await?;
        let (now, then) =
            tokio::try_join!(api.get(object.kind, object.name()), api.try_out(&object))?;
        if now.is_none_or(|now| now["spec"] != then["spec"]) {
            drifting.push(format!("the {} {}", object.kind, object.name()));
        }
    }
    Ok(drifting)
}

impl Cluster {
    pub(crate) async fn forecast(
        &self,
        file: &Service,
        base: Option<Revision>,
    ) -> Result<PlanReport, Failure> {
        let (mut fetched, api) = (self.fetch(file, base).await?, self.api().await?);
        let name = names::of_records(&file.name);
        let (found, lease, aliases) = tokio::try_join!(
            Found::fetch(api, &file.name),
            api.get(Kind::Lease, &name),
            Aliases::of_group(api, &file.name.group)
        )?;
        self.tell_if_older(&fetched, &found).await;
        let running = found.ledger.current().and_then(|it| found.releases.get(&it.revision));
        // What a tag stands for by now is known only after a pull, and a build's image after its push.
        if let Some(running) = running {
            fetched.release.keep_images_of(running);
        }
        let pulls = !fetched.release.unpinned().is_empty();
        if let Some(running) = running.filter(|it| {
            pulls && file.origin == ArtifactSource::Host && it.template == fetched.release.template
        }) {
            fetched.release.pinned = running.pinned.clone();
        }
        // These are known only after a trial pod too.
        if let Some(running) = running {
            fetched.release.host_paths = running.host_paths.clone();
            fetched.release.image_scratch = running.image_scratch.clone();
        }
        fetched.release.shared_claims = claims::shared(api, &fetched.release, running).await?;
        let pick = fetched.pick(&found, 0);
        let (shape, allows_empty) = (&pick.shape(&aliases), self.allows_empty);
        let claims = Claims { api, found: &found, shape, is_from_file: true, allows_empty };
        let (drift, obstacle) = match drifting(&claims).await {
            Ok(drift) => (drift, None),
            Err(failure) if failure.code == Code::ClusterUnreachable => return Err(failure),
            Err(failure) => (Vec::new(), Some(failure)),
        };
        let startups = found
            .ledger
            .history
            .iter()
            .rev()
            .filter_map(|it| Duration::try_from_secs_f64(it.startup?).ok());
        let seen = Previewed {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            status: found.status(&file.name, lease::holder(api, lease.as_ref()).await?, None),
            held: Vec::new(),
            has_image: true,
            running: running.map(|it| it.template.blanked()),
            differences: running.map(|it| it.differences(&pick.release)).unwrap_or_default(),
            startups: startups.take(RECENT_STARTS).collect(),
            obstacle,
        };
        let count = match file.template.kind {
            WorkloadKind::Scheduled(_) => 0,
            _ if pick.release.is_daemon => seen.status.desired.max(1),
            _ => file.replicas,
        };
        let service = &Service {
            policy: RolloutPolicy { standby: Duration::ZERO, verify: None, ..file.policy.clone() },
            strategy: RolloutStrategy { batching: Batching::default(), ..file.strategy.clone() },
            template: pick.release.template.clone(),
            ..file.clone()
        };
        let revision = &pick.record.revision;
        let mut host = HostTarget { service, revision, count, budget: None, holds: false }
            .on(&self.host, Some(&seen));
        if let Some((verify, at)) =
            file.policy.verify.zip(host.steps.iter().position(|it| *it == PlannedStep::Commit))
        {
            host.steps.insert(at, PlannedStep::Verify { seconds: verify.duration.as_secs_f64() });
        }
        if host.steps.iter().all(|it| *it == PlannedStep::Pull) && !drift.is_empty() {
            host.differences.extend(drift.into_iter().map(|key| Difference {
                key,
                from: None,
                to: None,
            }));
            host.steps.push(PlannedStep::Commit);
        }
        Ok(PlanReport::new(service, revision.clone(), vec![host], [&seen].into_iter()))
    }
}
