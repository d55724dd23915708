//! Refuses to start beside the data of another tool's container, as after an import from Compose.

use std::path::Path;

use cutover_protocol::{Code, Failure};
use cutover_spec::{Mount, MountSource, ReplicaSpec, ServiceName};

use super::raw_api::Listed;
use super::{Docker, labels};
use crate::{Contents, Storage};

impl Docker {
    /// Checks the mounts of the main container, and an accessory's `automatic` ones.
    pub(super) async fn check_foreign_data(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
        automatic: &[Mount],
    ) -> Result<(), Failure> {
        for mount in template.app.mounts.iter().chain(automatic) {
            let name = mount.source.on_host(&service.group);
            if let MountSource::Volume(bare) = &mount.source
                && mount.driver.is_none()
                && self.volume(&name).await?.is_none()
                && let Some(old) = self.left_by_compose(service, bare, &mount.target).await?
            {
                let keep = if old.starts_with('/') {
                    format!("{old}:{}", mount.target)
                } else {
                    format!("{{name: {old}, path: {}, external: true}}", mount.target)
                };
                let message =
                    format!("the volume {name} does not exist, but Compose has left data in {old}");
                return Err(Failure::new(Code::VolumeMismatch, message).hint(format!(
                    "to use that, write `{keep}` under `volumes`; to start empty, run `{} volume create {name}` on the host",
                    self.engine.program()
                )));
            }
            if template.kind.is_accessory() && !mount.read_only && !mount.is_temporary() {
                self.check_no_other_writer(service, &name, &mount.target).await?;
            }
        }
        Ok(())
    }

    /// The volume or folder that a Compose project of the group's name has for this mount.
    async fn left_by_compose(
        &self,
        service: &ServiceName,
        bare: &str,
        target: &str,
    ) -> Result<Option<String>, Failure> {
        let named = format!("{}_{bare}", service.group);
        if self.volume(&named).await?.is_some() {
            return Ok(Some(named));
        }
        let project = format!("com.docker.compose.project={}", service.group);
        for container in self.listed("label", &project).await? {
            let own =
                container.labels.as_ref().and_then(|all| all.get("com.docker.compose.service"));
            if own.is_some_and(|name| name == service.service.as_str())
                && let Some(source) = self.written_at(&container, target).await?
            {
                return Ok(Some(source));
            }
        }
        Ok(None)
    }

    /// Two databases on the same files would destroy them. A container that mounts them at another
    /// path is more likely to be a backup or an exporter.
    async fn check_no_other_writer(
        &self,
        accessory: &ServiceName,
        source: &str,
        target: &str,
    ) -> Result<(), Failure> {
        let own =
            self.inspected(&accessory.to_string()).await?.filter(|own| own.state.is_running());
        let mut own_mounts = own.and_then(|own| own.mounts).into_iter().flatten();
        // It shares this already, and nothing is gained by stopping a command on it.
        if own_mounts.any(|mount| {
            mount.name.as_deref() == Some(source) || Path::new(&mount.source) == Path::new(source)
        }) {
            return Ok(());
        }
        for container in self.listed("status", "running").await? {
            let is_ours =
                container.labels.as_ref().is_some_and(|all| labels::are_ours(&self.home, all));
            if !is_ours
                && let Some(theirs) = self.written_at(&container, target).await?
                && Path::new(&theirs) == Path::new(source)
                && !(source.starts_with('/')
                    && self.inspect_folder(Path::new(source)).await? == Contents::File)
            {
                let name = container.name();
                let message = format!("the container {name} runs, and writes to {source} too");
                let hint = format!(
                    "stop it first, with `{} stop {name}`; to share the folder on purpose, mount it at another path",
                    self.engine.program()
                );
                return Err(Failure::new(Code::VolumeMismatch, message).hint(hint));
            }
        }
        Ok(())
    }

    /// The name of the volume, or the host's path, that a container may write to at `target`.
    async fn written_at(
        &self,
        container: &Listed,
        target: &str,
    ) -> Result<Option<String>, Failure> {
        let inspected = self.inspected(container.name()).await?;
        let mut mounts = inspected.and_then(|container| container.mounts).into_iter().flatten();
        let found = mounts
            .find(|mount| mount.is_writable && Path::new(&mount.destination) == Path::new(target));
        Ok(found.map(|mount| mount.name.filter(|name| !name.is_empty()).unwrap_or(mount.source)))
    }
}
