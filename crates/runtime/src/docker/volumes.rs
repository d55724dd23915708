//! Checks, lists and removes a service's named volumes.

use bollard::models::Volume;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Driver, Group, Mount, MountSource, ReplicaSpec, ServiceName};

use super::engine::{engine_error, found};
use super::{Docker, labels};

/// The service that it was created for.
pub(super) fn owner(volume: &Volume) -> Option<ServiceName> {
    volume.labels.get(labels::OWNER)?.parse().ok()
}

/// Whether it is a folder of the engine's own, and mounts nothing from elsewhere.
pub(super) fn is_plain(volume: &Volume) -> bool {
    volume.driver == Driver::LOCAL && volume.options.is_empty()
}

fn is_made_by(volume: &Volume, driver: &Driver) -> bool {
    let has = |(key, value)| volume.options.get(key) == Some(value);
    volume.driver.split(':').next() == driver.name.split(':').next()
        && driver.options.iter().all(has)
}

fn mismatch(message: String, hint: String) -> Result<(), Failure> {
    Err(Failure::new(Code::VolumeMismatch, message).hint(hint))
}

impl Docker {
    /// Refuses to start with an empty volume where the user's data is likely to be in another, and to
    /// write to an accessory's data beside it.
    pub(super) async fn check_volumes(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
    ) -> Result<(), Failure> {
        for Mount { source, target, read_only, driver, project, .. } in &template.app.mounts {
            let (MountSource::Volume(bare) | MountSource::External(bare)) = source else {
                continue;
            };
            let (whole, is_external) =
                (source.on_host(&service.group), matches!(source, MountSource::External(_)));
            let external =
                |name: &str| format!("`{{name: {name}, path: {target}, external: true}}`");
            let Some(volume) = self.volume(&whole).await? else {
                let create = format!("`{} volume create {whole}`", self.engine.program());
                if is_external {
                    return mismatch(
                        format!("the external volume {whole} does not exist"),
                        format!("create it ({create}), or drop `external: true`"),
                    );
                }
                let automatic = MountSource::automatic(service, target).on_host(&service.group);
                let ungrouped = self.ungrouped_volume(service, template, source).await?;
                for other in [bare, &automatic].into_iter().chain(&ungrouped) {
                    // What another environment has mounted must not be offered to this one.
                    let is_foreign = async || {
                        let users = self.users_of(other).await?;
                        let is_other = users.iter().any(|user| user.group != service.group);
                        Ok::<_, Failure>(template.environment.is_some() && is_other)
                    };
                    if self.volume(other).await?.is_some() && !is_foreign().await? {
                        let hint = format!(
                            "to use its data, write {}; to start empty, run {create} on the host",
                            external(other)
                        );
                        return mismatch(
                            format!("the volume {whole} does not exist, but {other} does"),
                            hint,
                        );
                    }
                }
                continue;
            };
            // The engine would use it as it is, and say nothing.
            if driver.as_ref().is_some_and(|driver| !is_made_by(&volume, driver)) {
                return mismatch(
                    format!("the volume {whole} exists with another driver or other options"),
                    "give the new volume another name, or remove the old one on the host".into(),
                );
            }
            // A path of the project is shared by all who name it.
            if project.is_some() || (*read_only && !template.kind.is_accessory()) {
                continue;
            }
            let is_another = |owner: &ServiceName| owner.is_accessory() && owner != service;
            let creator = if is_external { None } else { owner(&volume) };
            if let Some(owner) =
                self.users_of(&whole).await?.into_iter().chain(creator).find(is_another)
            {
                let hint = format!(
                    "use another volume; to take this one over, delete {owner} and write {}",
                    external(&whole)
                );
                return mismatch(
                    format!("the volume {whole} belongs to the accessory {owner}"),
                    hint,
                );
            }
        }
        Ok(())
    }

    /// The volume that a member had under this name before it joined its group.
    async fn ungrouped_volume(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
        source: &MountSource,
    ) -> Result<Option<String>, Failure> {
        if template.environment.is_some() {
            return Ok(None);
        }
        let mut name = source.on_host(&Group::default());
        if template
            .app
            .mounts
            .iter()
            .any(|mount| mount.source == *source && mount.project.is_some())
        {
            name = format!("{}.{}.{}", Group::default(), service.service, source.name());
        }
        let creator = self.volume(&name).await?.as_ref().and_then(owner);
        Ok(creator.is_some_and(|creator| creator.service == service.service).then_some(name))
    }

    pub(super) async fn volume(&self, name: &str) -> Result<Option<Volume>, Failure> {
        found(self.unless_silent(self.api.inspect_volume(name)).await.flatten())
            .map_err(engine_error(format!("look for the volume {name}")))
    }

    async fn users_of(&self, volume: &str) -> Result<Vec<ServiceName>, Failure> {
        let containers = self.listed("volume", volume).await?;
        let labels = containers.into_iter().filter_map(|container| container.labels);
        Ok(labels.filter_map(|labels| Some(labels::service(&self.home, &labels)?.0)).collect())
    }

    pub(super) async fn labelled_volumes(&self, label: &str) -> Result<Vec<Volume>, Failure> {
        let options = ListVolumesOptions { filters: Some(labels::filter(label)) };
        let listed = self
            .unless_silent(self.api.list_volumes(Some(options)))
            .await
            .flatten()
            .map_err(engine_error("list volumes"))?;
        let volumes = listed.volumes.into_iter().flatten();
        Ok(volumes.filter(|volume| labels::are_ours(&self.home, &volume.labels)).collect())
    }

    pub(super) async fn remove_volume(&self, name: &str) -> Result<(), Failure> {
        let remove = self.api.remove_volume(name, None::<RemoveVolumeOptions>);
        self.unless_silent(remove).await.flatten().map_err(|error| {
            engine_error(format!("remove the volume {name}"))(error)
                .hint("delete what else uses it, then run the command again")
        })?;
        cutover_state::store::remove(&self.placed_record(name))?;
        Ok(())
    }
}
