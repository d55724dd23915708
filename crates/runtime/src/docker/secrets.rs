//! Writes and sweeps a container's secret files, in a state folder that is removed with the
//! container.

use std::collections::HashSet;
use std::path::PathBuf;

use cutover_protocol::Failure;
use cutover_spec::ReplicaSpec;
use tokio::sync::RwLockReadGuard;

use super::{Docker, ephemeral_mounts, labels};
use crate::Launch;
use crate::secret_files::{self, Readers};

impl Docker {
    fn secrets_root(&self) -> PathBuf {
        self.home.runtime().join("secrets")
    }

    pub(super) fn secrets_of(&self, container: &str) -> PathBuf {
        self.secrets_root().join(container)
    }

    /// `z` lets the container read it under SELinux.
    pub(super) fn secrets_bind(&self, launch: &Launch) -> Option<String> {
        let folder = self.secrets_of(launch.name.as_str());
        (!launch.template.secret_files.is_empty())
            .then(|| format!("{}:{}:ro,z", folder.display(), ReplicaSpec::SECRETS_FOLDER))
    }

    /// The guard keeps them from being swept, and must be held until the container exists.
    pub(super) async fn write_secrets(
        &self,
        launch: &Launch,
    ) -> Result<RwLockReadGuard<'_, ()>, Failure> {
        let guard = self.secrets_lock.read().await;
        let folder = self.secrets_of(launch.name.as_str());
        secret_files::write(&folder, &launch.template, Readers::Anyone)?;
        Ok(guard)
    }

    /// Removes the files of containers that someone else has removed, as with `docker rm`.
    pub(super) async fn sweep_secrets(&self) -> Result<(), Failure> {
        let Ok(_guard) = self.secrets_lock.try_write() else { return Ok(()) };
        let folders: Vec<_> =
            self.secrets_root().read_dir().into_iter().flatten().flatten().collect();
        if folders.is_empty() {
            return Ok(());
        }
        let containers = self.containers(labels::GROUP).await?;
        let names: HashSet<_> = containers.iter().map(|(name, _)| name.as_str()).collect();
        for folder in folders {
            let name = folder.file_name();
            if !names.contains(name.to_string_lossy().trim_end_matches(ephemeral_mounts::SUFFIX)) {
                cutover_state::remove_dir(&folder.path())?;
            }
        }
        Ok(())
    }
}
