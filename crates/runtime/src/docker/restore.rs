//! Brings back the state folder, and the files in it that containers mount, after it was removed.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::models::HostConfig;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Engine, EphemeralSource, ReplicaName};
use cutover_state::mirror::{self, Files};
use cutover_state::write_synced;
use tokio::io::AsyncWriteExt;

use super::components::Component;
use super::{Docker, labels};
use crate::Launch;
use crate::installation::copy_is_gone;
use crate::secret_files::{self, Readers};

const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// Where an agent leaves its files for the next command, in the memory of its own container.
const LEFT_FILES: &str = "/dev/shm/state.json";

impl Docker {
    /// A path of the agent's container as the host sees it. Only the container's owner may use it.
    pub(super) async fn in_agent_container(&self, path: &str) -> Option<PathBuf> {
        let agent = self.inspected(&self.component_name(Component::Agent)).await.ok()??;
        let pid = agent.state.pid.filter(|pid| *pid > 0)?;
        Some(format!("/proc/{pid}/root{path}").into())
    }

    /// The engine creates the folder for a container that mounts it, and that one fills it.
    pub(super) async fn write_new_home(&self, files: &Files) -> Result<(), Failure> {
        let json = serde_json::to_vec(files).map_err(io::Error::from)?;
        if self.engine == Engine::Podman {
            let draft = Path::new(LEFT_FILES).with_extension("draft");
            write_synced(&draft, &json, 0o600)?;
            fs_err::rename(draft, LEFT_FILES)?;
            let message = "Podman's socket went with the folder, so only a deploy can restore it";
            return Err(Failure::new(Code::NoEngine, message));
        }
        let home = self.home.path().display().to_string();
        let host = HostConfig {
            binds: Some(vec![format!("{home}:{home}")]),
            network_mode: Some("none".to_owned()),
            ..HostConfig::default()
        };
        let body = self.component_body(labels::ONE_OFF, vec!["restore-state".to_owned()], host);
        let name = self.home.marked(&format!("cutover-restore-{:08x}", fastrand::u32(..)));
        let write = async {
            let mut console = self.one_off(&ReplicaName::observed(name), body, false, None).await?;
            console.input.write_all(&json).await?;
            console.finish().await
        };
        match tokio::time::timeout(WRITE_TIMEOUT, write).await {
            Ok(Ok((0, _))) => Ok(()),
            Ok(Ok((_, output))) => Err(Failure::reported(Code::Engine, output.trim())),
            Ok(Err(failure)) => Err(failure),
            Err(_) => Err(Failure::new(Code::Engine, "the engine does not answer")),
        }
    }

    /// Stores the files that an agent on Podman has left, and says whether there were any.
    pub(super) async fn take_left_files(&self) -> Result<bool, Failure> {
        if self.engine != Engine::Podman {
            return Ok(false);
        }
        let path = self.in_agent_container(LEFT_FILES).await;
        let Some(json) = path.and_then(|path| std::fs::read(path).ok()) else { return Ok(false) };
        mirror::write_missing(json.as_slice())?;
        Ok(true)
    }

    /// Says whether any were missing. A container goes on seeing the folder that was removed.
    pub(super) fn write_missing_mounts(&self, launch: &Launch) -> Result<bool, Failure> {
        let template = &launch.template;
        let mounts: Vec<_> = template.containers().flat_map(|own| &own.ephemeral_mounts).collect();
        let lacks_mounts = !mounts.is_empty() && !self.ephemeral_folder(&launch.name).exists();
        if lacks_mounts {
            for mount in mounts {
                if let EphemeralSource::Project { project, .. } = &mount.source
                    && let Some(key) = project.copy()
                    && self.copies(&launch.service).find(key).is_none()
                {
                    return Err(copy_is_gone(&project.path));
                }
            }
            self.write_ephemeral_mounts(launch)?;
        }
        let secrets = self.secrets_of(launch.name.as_str());
        let lacked_secrets = secret_files::restore(&secrets, template, Readers::Anyone)?;
        Ok(lacks_mounts || lacked_secrets)
    }
}
