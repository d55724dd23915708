//! Keeps what an accessory has run with in its group's record, so that one that is deleted, or whose own
//! record is lost, is not created again on empty data.

use std::sync::Arc;

use cutover_protocol::Failure;

use super::known::{self, KnownMounts};
use crate::service::Service;
use crate::state::{GroupRecord, Release};

/// Does nothing for any other service. One outside a group has no members that rely on it.
pub async fn remember(service: &Service) -> Result<(), Failure> {
    let name = service.name.clone();
    let is_in_group = |release: &Release| {
        release.is_accessory()
            && name.group.as_declared(release.template.environment.as_ref()).is_named()
    };
    let applies = service.state().record.current().is_some_and(is_in_group);
    let mounts = known::of(service);
    if !applies || mounts.is_empty() {
        return Ok(());
    }
    let note = move |record: &mut GroupRecord| drop(record.accessories.insert(name, mounts));
    GroupRecord::change(&service.deps, &service.name.group, note).await
}

/// What a service has run with, also before it was last deleted.
pub(super) fn with_earlier(service: &Service) -> Result<KnownMounts, Failure> {
    let (name, mut mounts) = (&service.name, known::of(service));
    if name.is_accessory() && service.state().record.current().is_none() {
        let mut record = GroupRecord::read(&service.deps, &name.group)?;
        for (volume, earlier) in record.accessories.remove(name).unwrap_or_default() {
            mounts.entry(volume).or_insert(earlier);
        }
    }
    Ok(mounts)
}

/// After a member is deleted, forgets its data if that was deleted too, and everyone's if it was the last.
pub async fn forget(
    service: &Service,
    with_volumes: bool,
    members: &[Arc<Service>],
) -> Result<(), Failure> {
    let is_last = members.iter().all(|member| member.state().record.current().is_none());
    let name = service.name.clone();
    let remove = move |record: &mut GroupRecord| {
        record.accessories.retain(|own, _| !(is_last || (with_volumes && *own == name)));
    };
    GroupRecord::change(&service.deps, &service.name.group, remove).await
}
