//! Finds out what each mounted path of the nodes is. Unless a pod says so, a node makes a folder of
//! whatever is missing, and gives it to root.

use std::collections::BTreeMap;

use cutover_protocol::{Code, Failure};
use cutover_spec::MountSource;

use crate::change::Change;
use crate::manifest;
use crate::release::Release;

/// Kubernetes has no type for "whatever exists", so each is tried in turn.
const TYPES: [&str; 4] = ["Directory", "File", "Socket", "CharDevice"];

impl Change<'_> {
    /// The type of each path that must exist: one that is only read, or that another user than root is
    /// to write to.
    pub async fn type_host_paths(
        &self,
        release: &Release,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let mut types = BTreeMap::new();
        for container in release.template.containers() {
            let is_root = container.run_as.is_none_or(|run_as| run_as.user == 0);
            for mount in container.mounts.iter().filter(|mount| mount.read_only || !is_root) {
                if let MountSource::Path(path) = &mount.source
                    && !types.contains_key(path)
                {
                    types.insert(path.clone(), self.type_of(release, path).await?.to_owned());
                }
            }
        }
        Ok(types)
    }

    async fn type_of(&self, release: &Release, path: &str) -> Result<&'static str, Failure> {
        for kind in TYPES {
            match self.run_trial(&manifest::path_trial(release, path, kind)).await {
                Err(failure) if failure.code == Code::VolumeMismatch => {}
                trial => return trial.map(|_| kind),
            }
        }
        Err(Failure::new(Code::VolumeMismatch, format!("{path} does not exist on the nodes"))
            .hint("put it on every node, or correct the path in `volumes`"))
    }
}
