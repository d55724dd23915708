//! Describes a mount of a path of the project, such as `./conf`, and the files that are sent for it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{ContainerSpec, EphemeralSource, ReplicaSpec};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectPath {
    /// From the folder of the group, or of a service that has none: `./data`, `../conf`, `~/saves`.
    pub path: String,
    pub files: SentFiles,
    /// Its files may be data, sent to a volume with `send: true`, so no deploy removes them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_seed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SentFiles {
    /// It holds only what the app writes.
    None,
    /// They have not been read. Only a deploy does that.
    Unread,
    /// The hash of their listing, under which hosts keep a copy.
    Copy(String),
}

impl ProjectPath {
    /// Its path in the home of the host's login, if it starts with `~/` and nothing is to be sent for it.
    pub fn in_home(&self) -> Option<&Path> {
        let is_of_host = self.files == SentFiles::None && !self.is_seed;
        Path::new(&self.path).strip_prefix("~").ok().filter(|_| is_of_host)
    }

    pub fn copy(&self) -> Option<&str> {
        match &self.files {
            SentFiles::Copy(key) => Some(key),
            SentFiles::None | SentFiles::Unread => None,
        }
    }
}

/// What is sent for one [`ProjectPath`], on the operator's machine. Hosts store none of this.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProjectFiles {
    pub path: String,
    /// The canonical folder that holds them.
    pub root: PathBuf,
    /// Relative to `root`, each after its folder.
    pub entries: Vec<PathBuf>,
    /// The mount names its one entry, which is therefore sent even if it holds secrets.
    pub is_file: bool,
    /// Some are not in git, and not ignored by it either.
    pub has_untracked: bool,
    /// Git tracks all of them, so none is data. Of a single file that is only read, this is not asked.
    pub is_tracked: bool,
}

impl ReplicaSpec {
    /// Those of all its containers.
    pub fn project_paths(&self) -> impl Iterator<Item = &ProjectPath> {
        self.containers().flat_map(|container| {
            let copies =
                container.ephemeral_mounts.iter().filter_map(|mount| match &mount.source {
                    EphemeralSource::Project { project, .. } => Some(project),
                    _ => None,
                });
            container.mounts.iter().filter_map(|mount| mount.project.as_ref()).chain(copies)
        })
    }

    /// Sets the files of each mount of `path`.
    pub fn set_sent_files(&mut self, path: &str, files: &SentFiles) {
        for ContainerSpec { mounts, ephemeral_mounts, .. } in self.containers_mut() {
            let copies = ephemeral_mounts.iter_mut().filter_map(|mount| match &mut mount.source {
                EphemeralSource::Project { project, .. } => Some(project),
                _ => None,
            });
            for project in
                mounts.iter_mut().filter_map(|mount| mount.project.as_mut()).chain(copies)
            {
                if project.path == path {
                    project.files = files.clone();
                }
            }
        }
    }

    /// Takes the files that it has not read to be those of `running`, so that they are no difference.
    pub fn assume_files_of(&mut self, running: &Self) {
        for ProjectPath { path, files, .. } in running.project_paths() {
            if self.project_paths().any(|own| own.path == *path && own.files == SentFiles::Unread) {
                self.set_sent_files(path, files);
            }
        }
    }
}
