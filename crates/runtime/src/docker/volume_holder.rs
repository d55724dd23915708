//! Keeps a service's volumes in use with an idle container, so that no prune removes them.
//!
//! A prune removes stopped containers, and then every volume that no container has. A replica is
//! stopped between two crashes, and a job between two runs. So an idle container has the volumes too.

use bollard::models::{HostConfig, Mount, MountType};
use cutover_protocol::Failure;
use cutover_spec::{ReplicaName, ServiceName};

use super::components::restart_always;
use super::{Docker, labels, volumes};

impl Docker {
    pub(super) async fn replace_holder(
        &self,
        service: &ServiceName,
        names: &[String],
    ) -> Result<(), Failure> {
        // The engine would create a volume that has gone, and it would pass for the real one. One
        // with a driver or options has its data elsewhere, and need not stay attached to this host.
        let mut present = Vec::new();
        for name in names {
            if self.volume(name).await?.as_ref().is_some_and(volumes::is_plain) {
                present.push(name.as_str());
            }
        }
        let mut wanted = None;
        if !present.is_empty() {
            wanted = Some(self.start_holder(service, &present).await?);
        }
        // The old holder goes last, so that the volumes are never unused.
        for (name, found) in self.containers(&format!("{}={service}", labels::OWNER)).await? {
            let is_holder =
                found.get(labels::KIND).is_some_and(|kind| kind == labels::VOLUME_HOLDER);
            if is_holder && wanted.as_ref() != Some(&name) {
                self.remove_container(&name).await?;
            }
        }
        Ok(())
    }

    /// Returns the container's name, which depends on the volumes and on the build.
    async fn start_holder(
        &self,
        service: &ServiceName,
        volumes: &[&str],
    ) -> Result<String, Failure> {
        let hash = blake3::hash(format!("{} {volumes:?}", self.bundle.build).as_bytes()).to_hex();
        let name = self.home.marked(&format!("cutover-holder-{service}-{:.8}", hash.as_str()));
        let container = ReplicaName::observed(&name);
        match self.inspected(&name).await? {
            Some(found) if found.state.is_running() => return Ok(name),
            Some(_) => {}
            None => {
                let mount = |(index, volume): (usize, &&str)| Mount {
                    typ: Some(MountType::VOLUME),
                    source: Some(volume.to_string()),
                    target: Some(format!("/volumes/{index}")),
                    read_only: Some(true),
                    ..Mount::default()
                };
                let host = HostConfig {
                    mounts: Some(volumes.iter().enumerate().map(mount).collect()),
                    network_mode: Some("none".to_owned()),
                    cap_drop: Some(vec!["ALL".to_owned()]),
                    restart_policy: Some(restart_always()),
                    ..HostConfig::default()
                };
                let idle = vec![labels::PAUSE.to_owned()];
                let mut body = self.component_body(labels::VOLUME_HOLDER, idle, host);
                labels::set(&mut body, labels::OWNER, service);
                self.create_container(&container, body).await?;
            }
        }
        self.start_container(&container).await?;
        Ok(name)
    }
}
