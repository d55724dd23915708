//! Refuses a member that would start beside what it was outside its group, or without that one's data.
//!
//! `site.blog.web` has other objects and other claims than `default.blog.web`, and a cluster hands
//! neither over. The file names the old claims, and the operator deletes the old service.

use std::collections::BTreeSet;

use cutover_backend::listed;
use cutover_protocol::{Code, Failure};
use cutover_spec::{MountSource, Role, Service, ServiceName};

use super::objects::routes;
use crate::api::{Api, Kind};
use crate::cluster::Cluster;
use crate::resources::{Ingress, PersistentVolumeClaim as Claim, Workload};
use crate::state::{Release, ServiceRecord};
use crate::volumes::claims::is_bound;
use crate::{manifest, names};

/// What a cluster has under a member's name in the default group.
struct Namesake {
    member: Release,
    member_record: ServiceRecord,
    member_routes: BTreeSet<String>,
    name: ServiceName,
    workloads: Vec<Workload>,
    routes: BTreeSet<String>,
    /// Those of all roles of its `service` that have a disk. They outlast a `delete`.
    claims: Vec<Claim>,
}

/// Changes nothing. Claims come first, so that the files are right before the old service has to go.
pub async fn check(cluster: &Cluster, members: &[&Service]) -> Result<(), Failure> {
    let (api, mut namesakes) = (cluster.api().await?, Vec::<Namesake>::new());
    for member in members {
        namesakes.extend(Namesake::find(api, member).await?);
    }
    if !cluster.allows_empty {
        namesakes.iter().try_for_each(Namesake::check_claims)?;
    }
    for old in &namesakes {
        let Some(why) = old.conflict() else { continue };
        let roles = namesakes.iter().filter(|other| {
            other.name.service == old.name.service
                && other.name.is_accessory() == old.name.is_accessory()
                && !other.workloads.is_empty()
        });
        // With `-e`, a command reaches only the group of its file.
        let removal = if old.member.template.environment.is_some() {
            let names = listed(roles.map(|role| &role.name));
            format!("delete {names} with the files from before the group")
        } else {
            format!(
                "run {}",
                listed(roles.map(|role| format!("`cutover delete {} --yes`", role.name)))
            )
        };
        let message = format!(
            "on Kubernetes, {} cannot take the place of {} while that is deployed: {why}",
            old.member.service, old.name
        );
        let hint = format!("{removal}, and try again; the claims stay, but it is down in between");
        return Err(Failure::new(Code::Usage, message).hint(hint));
    }
    Ok(())
}

/// Unlike [`ServiceName::outside_group`], it also names an accessory's namesake.
fn name_outside_group(member: &Service) -> Option<ServiceName> {
    let with_role = ServiceName { role: Some(Role::default()), ..member.name.clone() };
    let outside = with_role.outside_group(member.template.environment.as_ref())?;
    Some(ServiceName { role: member.name.role.clone(), ..outside })
}

impl Namesake {
    async fn find(api: &Api, file: &Service) -> Result<Option<Self>, Failure> {
        let Some(name) = name_outside_group(file) else { return Ok(None) };
        let own = names::selector(&name);
        let all_roles =
            format!("{},{}={}", names::group_selector(&name.group), names::SERVICE, name.service);
        let (workloads, objects) = tokio::try_join!(
            Workload::all(api, &own),
            api.list_if_allowed(Kind::PersistentVolumeClaim, &all_roles)
        )?;
        let mut claims: Vec<Claim> = Vec::new();
        for object in objects.unwrap_or_default() {
            claims.push(object.typed()?);
        }
        claims.retain(is_bound);
        if workloads.is_empty() && claims.is_empty() {
            return Ok(None);
        }
        let (ingresses, member_record) =
            tokio::try_join!(Ingress::list(api, &own), ServiceRecord::fetch(api, &file.name))?;
        let member = Release::of(file, file.template.clone(), None);
        let ingress: Option<Ingress> =
            manifest::ingress(&member).map(|wanted| wanted.typed()).transpose()?;
        Ok(Some(Self {
            member,
            member_record,
            member_routes: ingress.iter().flat_map(routes).collect(),
            name,
            workloads,
            routes: ingresses.iter().flat_map(routes).collect(),
            claims,
        }))
    }

    fn is_member_new(&self) -> bool {
        self.member_record.current().is_none()
    }

    fn check_claims(&self) -> Result<(), Failure> {
        let member = &self.member.service;
        let mounts = |source: MountSource| self.member.mounts().any(|mount| mount.source == source);
        // Two apps may each have a service `web`, at addresses of their own.
        let is_other_app = !self.routes.is_empty()
            && !self.member_routes.is_empty()
            && self.routes.is_disjoint(&self.member_routes);
        for claim in &self.claims {
            let name = claim.name();
            let Some(volume) = claim.annotation(names::VOLUME) else { continue };
            // Another member may have created the group's claim of that name, empty.
            let is_replaced = mounts(MountSource::Volume(volume.to_owned()))
                && !self
                    .member_record
                    .has_run_with(&names::of_claim(&member.group, volume), volume);
            let is_dropped = self.is_member_new() && claim.belongs_to(&self.name) && !is_other_app;
            if (is_replaced || is_dropped) && !mounts(MountSource::External(name.to_owned())) {
                let owner = claim.owner().unwrap_or_else(|| self.name.clone());
                let message = format!(
                    "{member} would start without the data of {owner}, in the claim {name}"
                );
                let hint = format!(
                    "to keep it, write `{{name: {name}, path: PATH, external: true}}` under its \
                     `volumes`; to start with no data, add `--allow-empty`"
                );
                return Err(Failure::new(Code::VolumeMismatch, message).hint(hint));
            }
        }
        Ok(())
    }

    /// Why the member must not start while its namesake is deployed.
    fn conflict(&self) -> Option<String> {
        if !self.is_member_new() || self.workloads.is_empty() {
            return None;
        }
        if let Some(route) = self.routes.intersection(&self.member_routes).next() {
            return Some(format!("both would have the route `{route}`"));
        }
        let is_in_use = |claim: &str| {
            self.workloads.iter().any(|old| !old.is_stopped() && old.pod().mounts_claim(claim))
        };
        let mut written = self.member.mounts().filter(|mount| !mount.read_only);
        written.find_map(|mount| match &mount.source {
            MountSource::External(claim) if is_in_use(claim) => {
                Some(format!("both would use the claim {claim}"))
            }
            _ => None,
        })
    }
}
