//! Lets the revision that a rollback returns to mount the data of the running one.

use std::path::Path;

use cutover_protocol::{Failure, Progress};
use cutover_runtime::{Contents, MountState, ProgressSink, is_anonymous};
use cutover_spec::Mount;

use super::image_volumes::{is_at, uncovered_failure};
use super::inspect;
use crate::service::Service;
use crate::state::Release;

/// A rollback returns code and settings, and never data. So where the revision that it returns to
/// mounts nothing, that gets what the running one has written to.
pub async fn keep_data(
    service: &Service,
    release: &mut Release,
    report: ProgressSink<'_>,
) -> Result<(), Failure> {
    let current = service.state().record.current().cloned();
    let (Some(storage), Some(image), Some(current)) =
        (service.deps.runtime.storage(), &release.image, current)
    else {
        return Ok(());
    };
    let own = &release.template;
    let image_volumes = storage.uncovered_paths(&own.app, image).await?;
    let is_image_volume = |mount: &Mount| is_at(&image_volumes, mount);
    let is_lacking = |mount: &Mount| {
        let target = Path::new(&mount.target);
        let has_it = own
            .app
            .mounts
            .iter()
            .any(|other| other.source == mount.source || target.starts_with(&other.target));
        let is_scratch = own.app.ephemeral_targets().any(|scratch| target.starts_with(scratch));
        is_image_volume(mount) || !(has_it || is_scratch || mount.read_only || mount.is_temporary())
    };
    let mut states = Vec::new();
    if current.mounts().any(is_lacking) {
        states = inspect::with_data(service, &current, storage).await?;
    }
    let mut inherited = Vec::new();
    for MountState { mount, name, contents, .. } in
        states.into_iter().filter(|state| state.container.is_none())
    {
        let may_have_data =
            matches!(contents, Contents::Folder { is_empty: false, .. } | Contents::Unknown);
        if !is_lacking(&mount) || !(may_have_data || is_image_volume(&mount)) {
            continue;
        }
        // An anonymous volume has the files of the running image, which would hide those of this one.
        if is_image_volume(&mount)
            && current.inherited_mounts.contains(&mount)
            && is_anonymous(&mount)
            && current.image != release.image
            && storage.image_has_files(image, &mount.target).await?
        {
            return Err(uncovered_failure(&service.name.to_string(), &mount.target));
        }
        report(Progress::MountKept { name, path: mount.target.clone() });
        // Here it has the name of the first replica's volume.
        let is_it =
            |own: &&Mount| mount.per_replica && own.per_replica && own.target == mount.target;
        inherited.push(current.mounts().find(is_it).cloned().unwrap_or(mount));
    }
    if inherited != release.inherited_mounts {
        release.inherited_mounts = inherited;
        store_inherited(service, release);
        service.save().await?;
    }
    Ok(())
}

pub(super) fn store_inherited(service: &Service, release: &Release) {
    service.state().record.change(|record| {
        if let Some(stored) = record.release_mut(&release.revision) {
            stored.inherited_mounts.clone_from(&release.inherited_mounts);
        }
    });
}
