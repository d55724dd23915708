//! What makes a replica more than one plain container. Hosts store this, as part of a template.
//!
//! The replica's template holds the secrets of all its parts, so that they are fetched, compared and
//! masked alike. That of a file goes by its path, and that of another container by `NAME:` and its key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Labels, Pull, ReplicaName, ReplicaSpec};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub labels: Labels,
    /// In place of the image's. The image's own command then no longer applies.
    pub entrypoint: Vec<String>,
    pub working_dir: Option<String>,
    pub run_as: Option<RunAs>,
    pub restart: RestartPolicy,
    pub fixtures: Vec<EphemeralMount>,
    /// They run to their end, one after another, before all others start.
    pub init: Vec<Container>,
    /// They start before the replica's own container, and stop after it.
    pub sidecars: Vec<Container>,
}

impl Pod {
    /// The most `init` containers, and the most sidecars.
    pub const MAX_CONTAINERS: usize = 10;

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.init.iter().chain(&self.sidecars)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunAs {
    pub user: u32,
    pub group: Option<u32>,
}

impl std::fmt::Display for RunAs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.user)?;
        self.group.iter().try_for_each(|group| write!(f, ":{group}"))
    }
}

/// Which exits a container is started again after.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

impl RestartPolicy {
    pub fn follows(self, has_succeeded: bool) -> bool {
        self == Self::Always || (self == Self::OnFailure && !has_succeeded)
    }
}

/// A sidecar, or an `init` container.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub pull: Pull,
    /// Without its secrets, which [`ReplicaSpec::of_container`] adds.
    pub template: ReplicaSpec,
}

impl Container {
    /// What the replica's template calls one of its secrets.
    pub fn secret_key(&self, own: &str) -> String {
        format!("{}:{own}", self.name)
    }

    /// No segment of a replica's name has two dashes in a row.
    pub fn name_in(&self, replica: &ReplicaName) -> ReplicaName {
        ReplicaName::observed(format!("{replica}--{}", self.name))
    }
}

/// A mount that is made for one replica, and goes with it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EphemeralMount {
    pub target: String,
    pub source: EphemeralSource,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EphemeralSource {
    /// An empty folder, which the replica's containers share by its name.
    Scratch {
        name: String,
        read_only: bool,
    },
    File(FileContent),
    /// By their paths within it.
    Folder(BTreeMap<String, FileContent>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileContent {
    Text(String),
    /// The template's `secrets` have it, under the file's path in the container.
    Secret,
}

impl EphemeralMount {
    /// Each with its path in the container.
    pub fn files(&self) -> Vec<(String, &FileContent)> {
        match &self.source {
            EphemeralSource::Scratch { .. } => Vec::new(),
            EphemeralSource::File(content) => vec![(self.target.clone(), content)],
            EphemeralSource::Folder(files) => {
                files.iter().map(|(name, it)| (format!("{}/{name}", self.target), it)).collect()
            }
        }
    }
}

impl ReplicaSpec {
    /// Whether a key of `secrets` is the name of a variable or a secret file of this very container.
    pub fn is_own_secret(key: &str) -> bool {
        !key.contains([':', '/'])
    }

    /// One of the replica's other containers, as if it stood alone.
    pub fn of_container(&self, container: &Container) -> Self {
        let prefix = container.secret_key("");
        let secrets = self.secrets.iter();
        let secrets = secrets.filter_map(|(key, it)| Some((key.strip_prefix(&prefix)?, it)));
        Self {
            secrets: secrets.map(|(key, it)| (key.to_owned(), it.clone())).collect(),
            environment: self.environment.clone(),
            stop: crate::StopSpec { signal: None, ..self.stop },
            ..container.template.clone()
        }
    }

    /// Whether an exit with 0 means that its work is done. A server's never is, and many exit so on
    /// their stop signal.
    pub fn can_succeed(&self) -> bool {
        self.proxy.is_none()
    }

    /// Its own container, and then each other one.
    pub fn with_containers(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.pod.containers().map(|it| &it.template))
    }

    /// What a file of a fixture holds.
    pub fn content_at<'a>(&'a self, path: &str, content: &'a FileContent) -> &'a str {
        match content {
            FileContent::Text(text) => text,
            FileContent::Secret => self.secrets.get(path).map_or("", |it| it.expose()),
        }
    }
}
