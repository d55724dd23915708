//! A service's volumes. Nothing here removes one.

use bollard::models::{Mount, MountType, MountVolumeOptions};
use cutover_home::Home;
use cutover_spec::{MountSource, ServiceName, Template};
use cutover_wire::{Code, Failure};

use super::engine::{found, refused};
use super::{Docker, labels};

/// Volumes as mounts, which label what they create, and the host's paths as binds, which create a
/// missing folder.
pub fn mounts(
    home: &Home,
    service: &ServiceName,
    template: &Template,
) -> (Vec<Mount>, Vec<String>) {
    let (mut mounts, mut binds) = (Vec::new(), Vec::new());
    for mount in &template.mounts {
        let source = mount.source.on_host(&service.group);
        if let MountSource::Path(_) = mount.source {
            binds.push(format!(
                "{source}:{}:{}",
                mount.target,
                if mount.read_only { "ro" } else { "rw" }
            ));
            continue;
        }
        let mut labels = labels::of_kind(home, "volume");
        labels.insert(labels::GROUP.to_owned(), service.group.to_string());
        mounts.push(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(source),
            target: Some(mount.target.clone()),
            read_only: Some(mount.read_only),
            volume_options: Some(MountVolumeOptions { labels: Some(labels), ..Default::default() }),
            ..Mount::default()
        });
    }
    (mounts, binds)
}

impl Docker {
    /// Refuses to start with an empty volume where the user's data is likely to be in another.
    pub(super) async fn check_volumes(
        &self,
        service: &ServiceName,
        template: &Template,
    ) -> Result<(), Failure> {
        for mount in &template.mounts {
            let whole = mount.source.on_host(&service.group);
            let mismatch = |message: String| Failure::new(Code::VolumeMismatch, message);
            match &mount.source {
                MountSource::External(_) if !self.has_volume(&whole).await? => {
                    return Err(mismatch(format!("the external volume {whole} does not exist"))
                        .hint(format!(
                            "create it (`docker volume create {whole}`), or drop `external: true`"
                        )));
                }
                MountSource::Volume(bare)
                    if !self.has_volume(&whole).await? && self.has_volume(bare).await? =>
                {
                    let target = &mount.target;
                    return Err(mismatch(format!("the volume {whole} does not exist, but {bare} does")).hint(format!(
                        "to use its data, write `{{name: {bare}, path: {target}, external: true}}`; \
                         to start empty, run `docker volume create {whole}` on the host"
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn has_volume(&self, name: &str) -> Result<bool, Failure> {
        let volume = found(self.api.inspect_volume(name).await);
        Ok(volume.map_err(refused(format!("look for the volume {name}")))?.is_some())
    }
}
