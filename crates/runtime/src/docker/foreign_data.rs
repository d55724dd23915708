//! Implements [`ForeignContainers`]: protects the data of other tools' containers, and stops and
//! starts Compose's for a takeover.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::Volume;
use bollard::query_parameters::{
    ListImagesOptions, ListNetworksOptions, ListVolumesOptions, StopContainerOptions,
};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Mount, MountSource, ServiceName};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::engine::{engine_error, found};
use super::raw_api::{Inspected, MountPoint};
use super::{Docker, labels};
use crate::foreign::is_same_name;
use crate::project_search::{FoundProject, ProjectSearch};
use crate::{ComposeContainer, Contents, ForeignContainers, Launch, Storage};

pub(super) const PROJECT: &str = "com.docker.compose.project";
/// The longest that a container's own `stop_grace_period` is waited for.
const LONGEST_STOP: Duration = Duration::from_secs(600);
/// How long the containers that depend on a restarted one wait for its health check.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(60);

fn mount_of(point: MountPoint) -> Option<Mount> {
    let source = match point.name.filter(|name| !name.is_empty()) {
        Some(volume) => MountSource::External(volume),
        None if point.source.starts_with('/') => MountSource::Path(point.source),
        None => return None,
    };
    Some(Mount { read_only: !point.is_writable, ..Mount::new(source, point.destination) })
}

pub(super) fn compose_container(inspected: Inspected) -> Option<ComposeContainer> {
    let labels = inspected.config.labels?;
    let label = |key: &str| labels.get(&format!("com.docker.compose.{key}")).cloned();
    if label("oneoff").is_some_and(|value| value == "True") {
        return None;
    }
    // As in `db:service_healthy:false,cache:service_started:false`.
    let dependencies = label("depends_on").unwrap_or_default();
    let depends_on = dependencies.split(',').filter_map(|item| Some(item.split_once(':')?.0));
    let bindings = inspected.network_settings.and_then(|network| network.ports).unwrap_or_default();
    let bindings = bindings.into_values().flatten().flatten();
    Some(ComposeContainer {
        name: inspected.name.trim_start_matches('/').to_owned(),
        project: label("project")?,
        service: label("service")?,
        folder: label("project.working_dir"),
        depends_on: depends_on.map(str::to_owned).collect(),
        is_running: inspected.state.is_running(),
        restart_policy: inspected.host_config.restart_policy,
        ports: bindings.filter_map(|binding| binding.host_port?.parse().ok()).collect(),
        mounts: inspected.mounts.into_iter().flatten().filter_map(mount_of).collect(),
    })
}

/// What the member's old container has at the place of this mount.
pub(super) fn mounted_source(
    containers: &[ComposeContainer],
    service: &ServiceName,
    mount: &Mount,
) -> Result<Option<MountSource>, Failure> {
    let mut mounts = containers.iter().filter(|own| own.is_of(service)).flat_map(|own| &own.mounts);
    let is_same_place = |theirs: &&Mount| {
        Path::new(&theirs.target) == Path::new(&mount.target)
            && (mount.read_only || !theirs.read_only)
    };
    match (mounts.find(is_same_place).map(|theirs| theirs.source.clone()), &mount.subpath) {
        // A single file of the project is a path within the folder that holds it.
        (Some(MountSource::Path(path)), Some(subpath)) => {
            let Some(folder) = path.strip_suffix(&format!("/{subpath}")) else {
                let message =
                    format!("Compose has {path} at {}, and the file {subpath}", mount.target);
                let hint = "write that path of the host under `volumes`";
                return Err(Failure::new(Code::VolumeMismatch, message).hint(hint));
            };
            Ok(Some(MountSource::Path(folder.to_owned())))
        }
        (source, _) => Ok(source),
    }
}

/// The volume that the project of the group's name declares under this key.
fn declared_volume(volumes: &[Volume], service: &ServiceName, key: &str) -> Option<MountSource> {
    let is_declared = |volume: &&Volume| {
        let has = |label: &str, ours: &str| {
            volume.labels.get(label).is_some_and(|name| is_same_name(name, ours))
        };
        volume.name == format!("{}_{key}", service.group)
            || (has(PROJECT, service.group.as_str())
                && (volume.name == key || has("com.docker.compose.volume", key)))
    };
    volumes.iter().find(is_declared).map(|volume| MountSource::External(volume.name.clone()))
}

#[async_trait]
impl ForeignContainers for Docker {
    async fn check_data(
        &self,
        launch: &Launch,
        replaced: &[ComposeContainer],
        allows_empty: bool,
    ) -> Result<(), Failure> {
        let (service, mut mounts) = (&launch.service, Vec::new());
        for (_, container) in launch.containers() {
            mounts.extend(self.all_mounts(&container).await?);
        }
        if !allows_empty {
            for (bare, old) in self.compose_data(service, &mounts).await? {
                if let Some(old) = old {
                    let (name, old) =
                        (MountSource::Volume(bare).on_host(&service.group), old.name());
                    let message = format!(
                        "the volume {name} does not exist, but Compose has left data in {old}"
                    );
                    return Err(Failure::new(Code::VolumeMismatch, message).hint(
                        "to go on with that data, deploy with `--take-over`; to start without it, add `--allow-empty`",
                    ));
                }
            }
        }
        for mount in &mounts {
            if launch.template.kind.is_accessory() && !mount.read_only && !mount.is_temporary() {
                let name = mount.source.on_host(&service.group);
                self.check_no_other_writer(service, &name, &mount.target, replaced).await?;
            }
        }
        Ok(())
    }

    async fn compose_containers(&self) -> Result<Vec<ComposeContainer>, Failure> {
        let mut all = Vec::new();
        for container in self.listed("label", PROJECT).await? {
            // An image that Compose has built passes its labels on to our containers.
            if !container.labels.as_ref().is_some_and(|all| labels::are_ours(&self.home, all)) {
                all.extend(self.inspected(container.name()).await?.and_then(compose_container));
            }
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    async fn compose_data(
        &self,
        service: &ServiceName,
        mounts: &[Mount],
    ) -> Result<BTreeMap<String, Option<MountSource>>, Failure> {
        let (mut missing, mut data) = (Vec::new(), BTreeMap::new());
        for mount in mounts {
            if matches!(mount.source, MountSource::Volume(_))
                && mount.driver.is_none()
                && self.volume(&mount.source.on_host(&service.group)).await?.is_none()
            {
                missing.push(mount);
            }
        }
        if missing.is_empty() {
            return Ok(data);
        }
        let (containers, volumes) = (self.compose_containers().await?, self.all_volumes().await?);
        for mount in missing {
            // What a container has mounted is the data in use, whatever else has been left.
            let bare = mount.source.name();
            if let Some(source) = mounted_source(&containers, service, mount)? {
                data.insert(bare.to_owned(), Some(source));
            } else {
                data.entry(bare.to_owned())
                    .or_insert_with(|| declared_volume(&volumes, service, bare));
            }
        }
        Ok(data)
    }

    async fn has_leftovers(&self, project: &str) -> Result<bool, Failure> {
        let is_its =
            |all: &labels::Labels| all.get(PROJECT).is_some_and(|name| is_same_name(name, project));
        let volumes = self.all_volumes().await?;
        let options = ListNetworksOptions { filters: Some(labels::filter(PROJECT)) };
        let networks =
            self.api.list_networks(Some(options)).await.map_err(engine_error("list networks"))?;
        let filters = Some(labels::filter(PROJECT));
        let options = ListImagesOptions { filters, ..ListImagesOptions::default() };
        let images =
            self.api.list_images(Some(options)).await.map_err(engine_error("list images"))?;
        // One that we have pinned, or with a registry's name, may have been built on another machine.
        let is_local = |tag: &String| {
            let name =
                tag.trim_start_matches("docker.io/library/").trim_start_matches("localhost/");
            !name.contains('/') && !name.starts_with("cutover-kept")
        };
        Ok(volumes.iter().any(|volume| is_its(&volume.labels))
            || networks.iter().any(|network| network.labels.as_ref().is_some_and(is_its))
            || images.iter().any(|it| is_its(&it.labels) && it.repo_tags.iter().any(is_local)))
    }

    async fn find_project(&self, search: &ProjectSearch) -> Result<FoundProject, Failure> {
        let search = serde_json::to_string(search).map_err(std::io::Error::from)?;
        self.read_host("find-project", vec![search]).await
    }

    async fn disable(&self, container: &ComposeContainer) -> Result<(), Failure> {
        let name = &container.name;
        self.set_restart_policy(name, json!({"Name": "no"})).await?;
        let api = self.api.clone().with_timeout(LONGEST_STOP);
        let stopped = found(api.stop_container(name, None::<StopContainerOptions>).await);
        stopped.map(drop).map_err(engine_error(format!("stop {name}")))
    }

    async fn restore(&self, container: &ComposeContainer) -> Result<(), Failure> {
        let name = &container.name;
        self.set_restart_policy(name, container.restart_policy.clone()).await?;
        if !container.is_running {
            return Ok(());
        }
        self.api
            .start_container(name, None)
            .await
            .map_err(engine_error(format!("start {name}")))?;
        let deadline = Instant::now() + HEALTH_TIMEOUT;
        loop {
            match self.inspected(name).await?.map(|found| found.state) {
                Some(state) if state.is_starting() && Instant::now() < deadline => {
                    sleep(Duration::from_millis(200)).await;
                }
                Some(state) if state.is_running() || state.has_succeeded() => return Ok(()),
                _ => {
                    return Err(Failure::new(
                        Code::StartFailed,
                        format!("{name} has exited again"),
                    ));
                }
            }
        }
    }
}

impl Docker {
    async fn set_restart_policy(&self, name: &str, policy: Value) -> Result<(), Failure> {
        let (path, body) = (format!("/containers/{name}/update"), json!({"RestartPolicy": policy}));
        let updated = found(self.call::<Value>(&path, Some(body)).await);
        updated.map(drop).map_err(engine_error(format!("set the restart policy of {name}")))
    }

    async fn all_volumes(&self) -> Result<Vec<Volume>, Failure> {
        let listed = self.api.list_volumes(None::<ListVolumesOptions>).await;
        Ok(listed.map_err(engine_error("list volumes"))?.volumes.unwrap_or_default())
    }

    /// Two databases on the same files would destroy them. A container that mounts them at another
    /// path is more likely to be a backup or an exporter.
    async fn check_no_other_writer(
        &self,
        accessory: &ServiceName,
        source: &str,
        target: &str,
        replaced: &[ComposeContainer],
    ) -> Result<(), Failure> {
        let is_source =
            |mount: &Mount| Path::new(&mount.source.on_host(&accessory.group)) == Path::new(source);
        // It shares this already, and nothing is gained by stopping a command on it.
        if self.running_mounts(&accessory.to_string()).await?.iter().any(is_source) {
            return Ok(());
        }
        let writes = |mount: &Mount| {
            is_source(mount) && !mount.read_only && Path::new(&mount.target) == Path::new(target)
        };
        for container in self.listed("status", "running").await? {
            let (name, labels) = (container.name(), container.labels.clone().unwrap_or_default());
            if labels::are_ours(&self.home, &labels)
                || replaced.iter().any(|other| other.name == name)
                || !self.running_mounts(name).await?.iter().any(writes)
            {
                continue;
            }
            let is_file = source.starts_with('/')
                && self.inspect_folder(Path::new(source)).await? == Contents::File;
            if !is_file {
                let message = format!("the container {name} runs, and writes to {source} too");
                let stop = format!("stop it first, with `{} stop {name}`", self.engine.program());
                let hint = if labels.contains_key(PROJECT) {
                    format!("deploy with `--take-over`, or {stop}")
                } else {
                    format!("{stop}; to share the folder on purpose, mount it at another path")
                };
                return Err(Failure::new(Code::VolumeMismatch, message).hint(hint));
            }
        }
        Ok(())
    }

    async fn running_mounts(&self, name: &str) -> Result<Vec<Mount>, Failure> {
        let running = self.inspected(name).await?.filter(|found| found.state.is_running());
        let points = running.and_then(|found| found.mounts).unwrap_or_default();
        Ok(points.into_iter().filter_map(mount_of).collect())
    }
}
