//! Looks at what is behind a service's mounts, and changes none of it.

use cutover_protocol::Failure;
use cutover_runtime::{Launch, MountState, Storage};
use cutover_spec::MountSource;

use crate::service::Service;
use crate::state::Release;

pub(super) fn describe(state: &MountState) -> String {
    match state.mount.source {
        MountSource::Path(_) => state.name.clone(),
        _ => format!("the volume {}", state.name),
    }
}

pub(super) async fn of_launch(
    service: &Service,
    launch: &Launch,
) -> Result<Vec<MountState>, Failure> {
    let Some(storage) = service.deps.runtime.storage() else { return Ok(Vec::new()) };
    storage.inspect_mounts(launch).await
}

pub(super) async fn of_release(
    service: &Service,
    release: &Release,
) -> Result<Vec<MountState>, Failure> {
    of_launch(service, &release.first_launch(&service.name)).await
}

/// The same, less the volumes that hold only the project's files, and so nothing that could be lost.
pub(super) async fn with_data(
    service: &Service,
    release: &Release,
    storage: &dyn Storage,
) -> Result<Vec<MountState>, Failure> {
    let (launch, mut states) = (release.first_launch(&service.name), Vec::new());
    for state in of_launch(service, &launch).await? {
        if !storage.has_only_placed_files(&launch, &state).await? {
            states.push(state);
        }
    }
    Ok(states)
}
