//! The objects around a service's workload: what must be there before its pods, and what follows them.

use std::collections::BTreeSet;

use cutover_protocol::{Code, Failure};
use cutover_spec::ServiceName;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::aliases::Aliases;
use crate::api::{Api, Kind, Object};
use crate::ledger::Ledger;
use crate::manifest::{self, Shape};
use crate::pods::{Pod, items, text};
use crate::release::Release;
use crate::workload::Workload;
use crate::{classes, names};

/// In the order in which they are removed.
const SURROUNDING: [Kind; 3] = [Kind::Ingress, Kind::PodDisruptionBudget, Kind::Service];

impl Shape<'_> {
    /// What its pods read. It has the revision's name, or is the same for all.
    pub fn supplies(&self) -> Vec<Object> {
        let secret = self.secret(self.release.stored());
        [secret]
            .into_iter()
            .chain(self.config_map())
            .chain(manifest::registry_secret(self.release))
            .collect()
    }

    /// What leads to its pods, and protects them.
    pub fn surroundings(&self) -> Vec<Object> {
        let release = self.release;
        let all = [
            manifest::service(release),
            manifest::tls_secret(release),
            manifest::ingress(release),
            self.disruption_budget(),
        ];
        all.into_iter().flatten().collect()
    }
}

/// Refuses where a name or a route is another's, and gives those of the surroundings that are absent.
pub async fn check(api: &Api, shape: &Shape<'_>) -> Result<Vec<Object>, Failure> {
    let service = &shape.release.service;
    let is_absent = async |object: &Object| {
        let found = api.get(object.kind, object.name()).await?;
        found.iter().try_for_each(|it| manifest::check_owner(object.kind, it, service))?;
        Ok::<_, Failure>(found.is_none())
    };
    let (surroundings, others) =
        (shape.surroundings(), [shape.supplies(), vec![shape.workload()]].concat());
    let (absent, ..) = tokio::try_join!(
        try_join_all(surroundings.iter().map(is_absent)),
        try_join_all(others.iter().map(is_absent)),
        check_route(api, shape.release),
    )?;
    Ok(surroundings
        .into_iter()
        .zip(absent)
        .filter_map(|(it, is_absent)| is_absent.then_some(it))
        .collect())
}

/// Each as its name and its path.
fn routes(ingress: &Value) -> BTreeSet<String> {
    let rules = ingress["spec"]["rules"].as_array().into_iter().flatten();
    let routes = rules.flat_map(|rule| {
        let paths = rule["http"]["paths"].as_array().into_iter().flatten();
        paths.map(|it| format!("{}{}", rule["host"].as_str().unwrap_or("*"), text(&it["path"])))
    });
    routes.collect()
}

/// An ingress controller would pick one of the two, and say nothing.
async fn check_route(api: &Api, release: &Release) -> Result<(), Failure> {
    let Some(own) = manifest::ingress(release) else { return Ok(()) };
    let (wanted, class) = (routes(&own.body), &own.body["spec"]["ingressClassName"]);
    for other in api.list(Kind::Ingress, names::GROUP).await? {
        let owner = names::owner(&other).filter(|it| *it != release.service);
        let owner =
            owner.filter(|_| class.is_null() || other["spec"]["ingressClassName"] == *class);
        if let Some((owner, route)) = owner.zip(routes(&other).intersection(&wanted).next()) {
            return Err(Failure::new(
                Code::RouteTaken,
                format!("`{route}` is routed to {owner} already"),
            )
            .hint("change `proxy.host` or `proxy.path`, or delete that service"));
        }
    }
    Ok(())
}

pub async fn supply(api: &Api, shape: &Shape<'_>) -> Result<(), Failure> {
    try_join_all(shape.supplies().iter().map(|object| api.apply(object))).await.map(drop)
}

/// A Service that is made anew asks for the address that the pods of its group know it by. Says
/// whether any of them has another.
pub async fn create(api: &Api, release: &Release, object: &Object) -> Result<bool, Failure> {
    let name = manifest::internal_names(release)
        .into_iter()
        .next()
        .filter(|_| object.kind == Kind::Service);
    if let Some(name) = name {
        let members =
            Workload::all(api, &format!("{}={}", names::GROUP, release.service.group)).await?;
        let mut known = members.iter().map(Aliases::of_workload);
        if let Some(address) = known.find_map(|it| it.get(&name).cloned()) {
            let mut again = object.clone();
            again.body["spec"]["clusterIP"] = address.into();
            if api.apply(&again).await.is_ok() {
                return Ok(false);
            }
            return api.apply(object).await.map(|_| true);
        }
    }
    api.apply(object).await.map(|_| false)
}

/// Makes the surroundings and the kind of workload those of `shape`, or removes all. Says whether
/// that changed anything.
pub async fn settle(
    api: &Api,
    service: &ServiceName,
    shape: Option<&Shape<'_>>,
) -> Result<bool, Failure> {
    let (wanted, labels) =
        (shape.map(Shape::surroundings).unwrap_or_default(), names::selector(service));
    let present = try_join_all(SURROUNDING.map(|kind| api.list(kind, &labels)));
    let (present, workloads) = tokio::try_join!(present, Workload::all(api, &labels))?;
    let present = SURROUNDING
        .into_iter()
        .zip(present)
        .flat_map(|(kind, all)| all.into_iter().map(move |it| (kind, it)));
    let (mut present, mut has_changed) = (present.collect::<Vec<_>>(), false);
    for object in wanted {
        let object = classes::with_default_class(api, object).await?;
        let applied = api.apply(&object).await?;
        let before = present
            .extract_if(.., |(kind, it)| *kind == object.kind && names::name(it) == object.name())
            .next();
        has_changed |= before.is_some_and(|(_, it)| it["spec"] != applied["spec"]);
    }
    let others = workloads
        .into_iter()
        .filter(|it| shape.is_none_or(|shape| shape.release.kind() != it.kind));
    // Others may have made objects with our labels, but not with our name.
    let unwanted = present.into_iter().chain(others.map(|it| (it.kind, it.body)));
    for (kind, object) in unwanted.filter(|(_, it)| names::name(it) == names::of_service(service)) {
        api.delete(kind, &object).await?;
        has_changed = true;
    }
    Ok(has_changed)
}

/// Removes the Secrets, ConfigMaps and finished steps that no revision of the ledger needs.
pub async fn prune(
    api: &Api,
    service: &ServiceName,
    ledger: &Ledger,
    current: Option<&Release>,
) -> Result<(), Failure> {
    let labels = &names::selector(service);
    let mut needed: BTreeSet<_> =
        ledger.records.iter().map(|it| names::of_revision(service, &it.revision)).collect();
    let shared = current
        .into_iter()
        .flat_map(|it| [manifest::registry_secret(it), manifest::tls_secret(it)]);
    needed.extend(
        shared.flatten().map(|it| it.name().to_owned()).chain([names::of_records(service)]),
    );
    // The Secret of rendered manifests has the user's values, and one of cert-manager's has its own.
    let is_spare = |it: &&Value| {
        names::name(it).starts_with(&format!("{}.", names::of_service(service)))
            && !needed.contains(names::name(it))
    };
    let base = ledger.current().map(|it| it.base.as_str());
    let steps = format!("{labels},{}", names::BASE);
    let (secrets, maps, steps) = tokio::try_join!(
        api.list(Kind::Secret, labels),
        api.list(Kind::ConfigMap, labels),
        api.list(Kind::Job, &steps)
    )?;
    let spare = (secrets.iter().filter(is_spare).map(|it| (Kind::Secret, it)))
        .chain(maps.iter().filter(is_spare).map(|it| (Kind::ConfigMap, it)))
        .chain(
            steps
                .iter()
                .filter(|it| names::label(it, names::BASE) != base)
                .map(|it| (Kind::Job, it)),
        );
    try_join_all(spare.map(|(kind, it)| api.delete(kind, it))).await?;
    if current.is_some_and(|it| it.kind() == Kind::CronJob) {
        end_stuck_runs(api, service, ledger).await?;
    }
    Ok(())
}

/// A run of an earlier revision that cannot start would keep every later one from starting.
async fn end_stuck_runs(api: &Api, service: &ServiceName, ledger: &Ledger) -> Result<(), Failure> {
    let current = ledger.current().map(|it| it.revision.clone());
    for pod in Pod::all(api, &names::selector(service)).await? {
        let owner = &pod.0["metadata"]["ownerReferences"][0];
        if owner["kind"] == "Job" && pod.phase() == "Pending" && pod.revision() != current {
            api.delete_if(Kind::Job, text(&owner["name"]), json!({"uid": owner["uid"]})).await?;
        }
    }
    Ok(())
}

/// Ends the runs of a CronJob that are under way.
pub async fn end_runs(api: &Api, cron_job: &Workload) -> Result<(), Failure> {
    for job in items(&cron_job.body["status"]["active"]) {
        api.delete_if(Kind::Job, text(&job["name"]), json!({"uid": job["uid"]})).await?;
    }
    Ok(())
}
