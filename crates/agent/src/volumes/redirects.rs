//! Lets a group's volume stand for data that is elsewhere on the host: what Compose or a lone service had,
//! or a folder of a login's home. Every spec from a file is rewritten to mount that.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cutover_protocol::{Failure, Progress};
use cutover_runtime::ProgressSink;
use cutover_spec::{Mount, MountSource, ReplicaSpec, ServiceName};
use serde::{Deserialize, Serialize};

use crate::locked;
use crate::rollout::env_isolation::live_templates;
use crate::service::Service;
use crate::state::GroupRecord;

/// Hosts store this.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Redirects {
    /// Where the data of the group's volumes is, by their bare names.
    pub volumes: BTreeMap<String, MountSource>,
    /// The anonymous volumes that Compose had where a member's file mounts nothing.
    pub anonymous: BTreeMap<ServiceName, Vec<Mount>>,
}

impl Redirects {
    pub fn of_volumes(volumes: BTreeMap<String, MountSource>) -> Self {
        Self { volumes, anonymous: BTreeMap::new() }
    }

    /// Those of the service's group.
    pub fn stored(service: &Service) -> Result<Self, Failure> {
        Ok(GroupRecord::read(&service.deps, &service.name.group)?.redirects)
    }

    /// Adds them to those of the service's group.
    pub async fn store(self, service: &Service) -> Result<(), Failure> {
        if self == Self::default() {
            return Ok(());
        }
        let add = move |record: &mut GroupRecord| {
            record.redirects.volumes.extend(self.volumes);
            record.redirects.anonymous.extend(self.anonymous);
        };
        GroupRecord::change(&service.deps, &service.name.group, add).await
    }

    /// Makes a file's spec mount the data, as if the file had named it.
    pub fn apply(&self, member: &ServiceName, template: &mut ReplicaSpec) {
        for mount in template.containers_mut().flat_map(|container| &mut container.mounts) {
            if let MountSource::Volume(bare) = &mount.source
                && !mount.per_replica
                && let Some(source) = self.volumes.get(bare)
            {
                mount.source = source.clone();
            }
        }
        for mount in self.anonymous.get(member).into_iter().flatten() {
            if !mounts_at(template, &mount.target) {
                template.app.mounts.push(mount.clone());
            }
        }
    }
}

pub fn mounts_at(template: &ReplicaSpec, path: &str) -> bool {
    template.app.targets().any(|target| Path::new(target) == Path::new(path))
}

/// The sources of all that a service mounts, or is about to.
pub fn live_sources(service: &Service) -> Vec<MountSource> {
    let specs = live_templates(service);
    let mounts = specs.iter().flat_map(|spec| spec.containers()).flat_map(|it| &it.mounts);
    mounts.map(|mount| mount.source.clone()).collect()
}

/// The redirects of a rollout that are stored only with its commit, so that one that fails binds no later one.
#[derive(Default)]
pub struct PendingRedirects(Mutex<BTreeMap<String, MountSource>>);

impl PendingRedirects {
    pub fn set(&self, volumes: BTreeMap<String, MountSource>) {
        *locked(&self.0) = volumes;
    }

    /// Stores those that the service is about to mount.
    pub async fn commit(&self, service: &Service) -> Result<(), Failure> {
        let (mut volumes, used) = (locked(&self.0).clone(), live_sources(service));
        volumes.retain(|_, source| used.contains(source));
        Redirects::of_volumes(volumes).store(service).await?;
        locked(&self.0).clear();
        Ok(())
    }
}

/// After `delete --volumes`, no later member starts on this data unasked. The group has not created it, so
/// it stays. `sources` are what the deleted member had.
pub async fn forget(
    service: &Service,
    mut sources: Vec<MountSource>,
    members: &[Arc<Service>],
    report: ProgressSink<'_>,
) -> Result<(), Failure> {
    let used: Vec<_> = members.iter().flat_map(|member| live_sources(member)).collect();
    sources.retain(|source| !used.contains(source));
    let name = service.name.clone();
    let remove = move |record: &mut GroupRecord| {
        let Redirects { volumes, anonymous } = &mut record.redirects;
        let anonymous = anonymous.remove(&name).into_iter().flatten().map(|mount| mount.source);
        let named = volumes.extract_if(.., |_, source| sources.contains(source));
        let left = anonymous.chain(named.map(|(_, source)| source));
        left.map(|source| source.on_host(&name.group)).collect::<Vec<_>>()
    };
    let names = GroupRecord::change(&service.deps, &service.name.group, remove).await?;
    if !names.is_empty() {
        report(Progress::ComposeDataLeft { names });
    }
    Ok(())
}
