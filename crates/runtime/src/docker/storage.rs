//! Inspects and creates the volumes and host folders of containers.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::{ContainerCreateBody, HostConfig};
use cutover_protocol::status::Image;
use cutover_protocol::{Code, Failure};
use cutover_spec::{
    ContainerSpec, Engine, Environment, Group, Mount, MountSource, ReplicaName, ServiceName,
};
use serde::de::DeserializeOwned;

use super::image_files::Owner;
use super::{Docker, labels, volumes};
use crate::host_paths::PLACEHOLDER;
use crate::{Contents, Launch, MountState, Storage};

/// A folder on a disk that hangs must not keep a replica down for ever.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
/// For a helper that copies files from a bind.
const COPY_TIMEOUT: Duration = Duration::from_secs(600);
const HOST_ROOT: &str = "/host";
const VOLUME: &str = "/volume";

impl Docker {
    /// Runs a command of cutover's own binary in a container, and gives what it printed.
    async fn run_helper(
        &self,
        mut body: ContainerCreateBody,
        limit: Duration,
    ) -> Result<String, Failure> {
        body.host_config.get_or_insert_default().network_mode = Some("none".to_owned());
        let name = self.home.marked(&format!("cutover-mounts-{:08x}", fastrand::u32(..)));
        let name = ReplicaName::observed(name);
        let run = async { self.one_off(&name, body, false, None).await?.finish().await };
        match tokio::time::timeout(limit, run).await {
            Ok(Ok((0, output))) => Ok(output),
            Ok(Ok((_, output))) => Err(Failure::reported(Code::Engine, output.trim())),
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::new(Code::Engine, "a volume or a folder does not answer")),
        }
    }

    async fn inspect_paths(&self, paths: Vec<String>) -> Result<Vec<Contents>, Failure> {
        self.read_host("inspect-paths", paths).await
    }

    /// Runs a helper that can read all of the host's files, and answers with JSON.
    pub(super) async fn read_host<T: DeserializeOwned>(
        &self,
        command: &str,
        more: Vec<String>,
    ) -> Result<T, Failure> {
        let arguments = [command, HOST_ROOT].map(str::to_owned).into_iter().chain(more);
        let host = HostConfig {
            binds: Some(vec![format!("/:{HOST_ROOT}:ro")]),
            cap_drop: Some(vec!["ALL".to_owned()]),
            cap_add: Some(["SYS_CHROOT", "DAC_READ_SEARCH"].map(str::to_owned).into()),
            ..HostConfig::default()
        };
        let output = self
            .run_helper(
                self.component_body(labels::ONE_OFF, arguments.collect(), host),
                HELPER_TIMEOUT,
            )
            .await?;
        Ok(serde_json::from_str(&output).map_err(std::io::Error::from)?)
    }

    /// The engine creates a missing mount for root. A helper container then gives it to the app's
    /// user.
    async fn create_for_user(
        &self,
        container: &Launch,
        missing: Vec<Mount>,
    ) -> Result<(), Failure> {
        let owner = self.owner_arguments(container).await?;
        if owner.is_empty() {
            return Ok(());
        }
        // Podman 5 gives a volume to the user of each container that starts with it, such as its holder,
        // until one has started while it was not empty.
        if self.engine == Engine::Podman {
            for mount in
                missing.iter().filter(|mount| !matches!(mount.source, MountSource::Path(_)))
            {
                self.create_subpath(container, mount, PLACEHOLDER).await?;
            }
        }
        let mut arguments = [vec!["chown".to_owned()], owner].concat();
        let mut places = Vec::new();
        for (index, mount) in missing.into_iter().enumerate() {
            let target = format!("/new/{index}");
            arguments.push(target.clone());
            places.push(Mount { target, subpath: None, ..mount });
        }
        self.run_on_mounts(container, &places, Vec::new(), arguments).await.map(drop)
    }

    /// Creates the folder that a mount's `subpath` names, and makes sure that no link leads to it.
    async fn create_subpath(
        &self,
        container: &Launch,
        mount: &Mount,
        subpath: &str,
    ) -> Result<(), Failure> {
        let mut arguments = vec!["create-subpath".to_owned()];
        arguments.extend(self.owner_arguments(container).await?);
        arguments.extend(["--", VOLUME, subpath].map(str::to_owned));
        let whole =
            Mount { target: VOLUME.to_owned(), subpath: None, read_only: false, ..mount.clone() };
        self.run_on_mounts(container, &[whole], Vec::new(), arguments).await.map(drop)
    }

    /// The flags that tell a helper the container's user. There are none for root.
    async fn owner_arguments(&self, container: &Launch) -> Result<Vec<String>, Failure> {
        let Some(image) = &container.image else { return Ok(Vec::new()) };
        let Some(Owner { user: user @ 1.., group }) =
            self.owner_of(&container.template.app, image).await?
        else {
            return Ok(Vec::new());
        };
        let group = group.map(|group| format!("--group={group}"));
        Ok([format!("--user={user}")].into_iter().chain(group).collect())
    }

    /// Runs a helper that has these mounts of a container, and `more` binds.
    pub(super) async fn run_on_mounts(
        &self,
        container: &Launch,
        places: &[Mount],
        more: Vec<String>,
        arguments: Vec<String>,
    ) -> Result<String, Failure> {
        let limit = if more.is_empty() { HELPER_TIMEOUT } else { COPY_TIMEOUT };
        let (mounts, mut binds) = self.mounts(container, places).await?;
        binds.extend(more);
        let host = HostConfig { mounts: Some(mounts), binds: Some(binds), ..HostConfig::default() };
        let mut body = self.component_body(labels::ONE_OFF, arguments, host);
        // Where Docker remaps users, a number must mean the same here as in the app's container.
        body.host_config.get_or_insert_default().userns_mode = None;
        self.run_helper(body, limit).await
    }
}

#[async_trait]
impl Storage for Docker {
    async fn uncovered_paths(
        &self,
        container: &ContainerSpec,
        image: &Image,
    ) -> Result<Vec<String>, Failure> {
        let targets: Vec<_> = container.targets().map(Path::new).collect();
        let mut paths = self.image_volumes(image).await?;
        paths.retain(|path| !targets.contains(&Path::new(path)));
        Ok(paths)
    }

    async fn image_has_files(&self, image: &Image, folder: &str) -> Result<bool, Failure> {
        self.has_files_in(image, folder).await
    }

    async fn mounted_volumes(&self, container: &ReplicaName) -> Result<Vec<Mount>, Failure> {
        let points = self.inspected(container.as_str()).await?.and_then(|found| found.mounts);
        let mut mounts = Vec::new();
        for point in points.unwrap_or_default() {
            if let Some(name) = point.name.filter(|name| !name.is_empty()) {
                mounts.push(Mount::new(MountSource::External(name), point.destination));
            }
        }
        Ok(mounts)
    }

    async fn inspect_mounts(&self, launch: &Launch) -> Result<Vec<MountState>, Failure> {
        let (mut states, mut indexes, mut paths) = (Vec::new(), Vec::new(), Vec::new());
        for (container, part) in launch.containers() {
            for mount in self.all_mounts(&part).await? {
                let name = mount.source.on_host(&launch.service.group);
                let (mut contents, mut owner, mut path) = (Contents::Unknown, None, None);
                if let MountSource::Path(_) = mount.source {
                    path = Some(name.clone());
                } else if let Some(volume) = self.volume(&name).await? {
                    owner = volumes::owner(&volume);
                    // Any other is mounted only while a container runs with it.
                    if volumes::is_plain(&volume) {
                        path = Some(volume.mountpoint);
                    }
                } else {
                    contents = Contents::Missing;
                }
                if let Some(path) = &path {
                    indexes.push(states.len());
                    paths.push(path.clone());
                }
                states.push(MountState {
                    container: container.clone(),
                    mount,
                    name,
                    path,
                    owner,
                    contents,
                });
            }
        }
        if paths.is_empty() {
            return Ok(states);
        }
        let found = match self.inspect_paths(paths).await {
            Ok(found) => found,
            // The engine would create a folder that is missing.
            Err(failure) if states.iter().any(|state| state.mount.is_host_data()) => {
                let message =
                    format!("the folders of {} cannot be checked: {failure}", launch.service);
                return Err(Failure { message, ..failure });
            }
            // On a full disk no container can be created, but the engine has said which volumes exist.
            Err(failure) => {
                tracing::warn!("failed to look at the mounts of {}: {failure}", launch.service);
                Vec::new()
            }
        };
        for (index, contents) in indexes.into_iter().zip(found) {
            states[index].contents = contents;
        }
        Ok(states)
    }

    async fn inspect_folder(&self, path: &Path) -> Result<Contents, Failure> {
        let mut found = self.inspect_paths(vec![path.to_string_lossy().into_owned()]).await?;
        Ok(found.pop().unwrap_or(Contents::Unknown))
    }

    async fn create_mounts(&self, launch: &Launch, missing: &[&MountState]) -> Result<(), Failure> {
        // A driver's volume has its own owner.
        let needs_owner = |mount: &Mount| mount.driver.is_none();
        // All of these come first, since on Podman their helper may take an empty volume back for root.
        for (_, part) in launch.containers() {
            for mount in &part.template.app.mounts {
                if let Some(subpath) = &mount.subpath {
                    self.create_subpath(&part, mount, subpath).await?;
                }
            }
        }
        // The replica's own container comes first, so it gets a folder that it shares with another.
        for (container, part) in launch.containers() {
            let own = missing.iter().filter(|state| state.container == container);
            let mounts: Vec<_> = own.map(|state| state.mount.clone()).filter(needs_owner).collect();
            if !mounts.is_empty() {
                self.create_for_user(&part, mounts).await?;
            }
        }
        Ok(())
    }

    async fn hold(
        &self,
        service: &ServiceName,
        volumes: &[String],
        images: &[Image],
    ) -> Result<(), Failure> {
        self.replace_holders(service, volumes, images).await
    }

    async fn owned_volumes(&self, service: &ServiceName) -> Result<Vec<String>, Failure> {
        let volumes = self.labelled_volumes(&format!("{}={service}", labels::OWNER)).await?;
        Ok(volumes.into_iter().map(|volume| volume.name).collect())
    }

    async fn remove_volumes(&self, service: &ServiceName) -> Result<Vec<String>, Failure> {
        let names = self.owned_volumes(service).await?;
        for name in &names {
            self.remove_volume(name).await?;
        }
        Ok(names)
    }

    async fn group_volumes(
        &self,
        group: &Group,
    ) -> Result<Vec<(String, Option<Environment>)>, Failure> {
        let mut found = Vec::new();
        for volume in self.labelled_volumes(&format!("{}={group}", labels::GROUP)).await? {
            let environment =
                volume.labels.get(labels::ENVIRONMENT).and_then(|name| name.parse().ok());
            found.push((volume.name, environment));
        }
        Ok(found)
    }
}
