//! Pings the engine, finds its disks, and follows its out-of-memory events.

use async_trait::async_trait;
use bollard::query_parameters::EventsOptions;
use cutover_protocol::Failure;
use cutover_protocol::figures::DiskRole;
use cutover_spec::Engine;
use futures_util::future::ready;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};

use super::engine::engine_error;
use super::{Docker, labels};
use crate::{EngineHealth, MemoryKill};

#[async_trait]
impl EngineHealth for Docker {
    async fn ping(&self) -> Result<(), Failure> {
        self.api.ping().await.map(drop).map_err(engine_error("answer"))
    }

    /// A container's root reports the disk of the engine's layers. Docker mounts /etc/hostname from
    /// its data root, where the volumes are too; Podman mounts it from /run.
    fn disks(&self) -> &'static [(DiskRole, &'static str)] {
        match self.engine {
            Engine::Docker => &[(DiskRole::Images, "/"), (DiskRole::Volumes, "/etc/hostname")],
            Engine::Podman => &[(DiskRole::Images, "/")],
        }
    }

    fn memory_kills(&self) -> BoxStream<'static, MemoryKill> {
        // Podman tells of a kill only in the state of a container that has exited.
        if self.engine == Engine::Podman {
            return stream::pending().boxed();
        }
        let mut filters = labels::filter(labels::GROUP);
        filters.insert("type".to_owned(), vec!["container".to_owned()]);
        filters.insert("event".to_owned(), vec!["oom".to_owned()]);
        let home = self.home.clone();
        (self.api.events(Some(EventsOptions { since: None, until: None, filters: Some(filters) })))
            .take_while(|event| ready(event.is_ok()))
            .filter_map(move |event| {
                let attributes = event.ok().and_then(|event| event.actor?.attributes);
                ready(attributes.and_then(|attributes| {
                    let container = attributes.get("name")?;
                    let (service, replica) = labels::concerned(&home, container, &attributes)?;
                    let is_in_sidecar = replica.as_str() != container.as_str();
                    Some(MemoryKill { service, replica, is_in_sidecar })
                }))
            })
            .boxed()
    }
}
