//! Remembers where else a service's app runs, so that what its file drops is not forgotten.

use cutover_protocol::Failure;
use cutover_protocol::agent::SetPlacements;

use super::Service;

/// A service that is new here has no file yet, and stores this with its first commit.
pub async fn set(service: &Service, call: SetPlacements) -> Result<(), Failure> {
    service.state().record.change(|record| {
        record.settings.hosts.retain(|host| !call.gone.contains(host));
        record.elsewhere = call.elsewhere;
    });
    Ok(service.save().await?)
}
