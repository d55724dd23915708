//! Changes one service that is deployed, and starts or recreates an accessory from its file.

use cutover_backend::DeployRequest;
use cutover_protocol::bridge::Access;
use cutover_protocol::status::Action;
use cutover_spec::{Runnable, Service, ServiceName};

use crate::agent_client::AgentClient;
use crate::hooks::Masks;
use crate::placement::assignment::PlacementChange;
use crate::placement::{data_left_behind, dropped};
use crate::release::Release;
use crate::rollout::{Driver, Executor, LeasedService, PreparedRevision};
use crate::transfer::artifacts::ArtifactBuilder;
use crate::{Deployed, Error, HostFailure, Operator, Partial, SshBackend};

/// Creates or starts an accessory from its file; or, for a restart, recreates it from there.
pub async fn apply_accessory(
    backend: &SshBackend,
    operator: &Operator,
    accessory: &Runnable,
    action: Action,
) -> Result<Deployed, Error> {
    let mut release =
        Release::fetch_to_run(accessory, &DeployRequest::default(), &backend.sink).await?;
    let clients = backend.connect(Access::Deploy).await?.whole()?;
    let leased =
        LeasedService::lock(&clients, accessory.name.clone(), action, backend, operator).await?;
    if action == Action::Restart {
        leased.current()?;
    }
    data_left_behind::check_accessory(accessory, &leased, &clients, backend).await?;
    release.build_for_accessory(&leased, &mut ArtifactBuilder::new(backend)).await?;
    let wanted =
        leased.abort_on_failure(release.prepare_accessory(&leased, &backend.sink).await).await?;
    let (files, members) = ([release.service], std::slice::from_ref(&leased));
    let stored = dropped::warn_and_store(backend, &files, None, members, Vec::new()).await;
    leased.abort_on_failure(stored).await?;
    release
        .with_peer_updates(&leased, backend, Driver::run_service(Executor::new(&leased, wanted)))
        .await
}

/// Locks a service that is deployed, on the hosts that it is placed on.
pub(super) async fn lock_deployed<'a>(
    clients: &'a [AgentClient],
    service: ServiceName,
    action: Action,
    backend: &SshBackend,
    operator: &Operator,
) -> Result<LeasedService<'a>, Error> {
    let mut leased = LeasedService::lock(clients, service, action, backend, operator).await?;
    leased.place(PlacementChange::AsStored, backend)?;
    Ok(leased)
}

/// Rolls out what was prepared, with the batches and hooks of the service's file if that is in `files`.
pub(super) async fn roll_out(
    leased: &LeasedService<'_>,
    wanted: Result<Vec<PreparedRevision>, HostFailure>,
    files: &[&Service],
    backend: &SshBackend,
) -> Result<Deployed, Error> {
    let mut executor = Executor::new(leased, leased.abort_on_failure(wanted).await?);
    if let Some(file) = files.iter().find(|file| file.name == leased.service) {
        let masks =
            Masks::gather(leased.leases.iter().map(|lease| lease.client), &[file], files, &[])
                .await;
        executor = executor.with_file(file, masks, Partial::default(), backend).await?;
    }
    Driver::run_service(executor).await
}
