//! The folder of one process replica, which the agent and the keeper share.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cutover_home::store::{self, Stored};
use cutover_spec::{Revision, Secret, ServiceName};
use cutover_wire::{Code, Failure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::identity::Identity;

/// Written by the agent, once.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub service: ServiceName,
    pub revision: Revision,
    pub index: u32,
    pub port: u16,
    pub command: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub workdir: PathBuf,
}

impl Stored for Recipe {
    const FORMAT: u32 = 1;
}

impl Recipe {
    /// A command in the replica's folder and environment. It inherits only what names the user, and
    /// finds the `cutover` of `bundle` on its path.
    pub fn surround(&self, command: &[String], bundle: &Path) -> Command {
        let mut words = command.iter();
        let mut command = Command::new(words.next().map_or("", String::as_str));
        command.args(words).current_dir(&self.workdir).env_clear();
        command.envs(inherited()).env("PATH", search_path(bundle));
        command.envs(self.env.iter().map(|(name, value)| (name, value.expose())));
        command.env("PORT", self.port.to_string());
        command
    }
}

/// The variables that describe the user. On `local` the others are the operator's, secrets and all.
pub fn inherited() -> impl Iterator<Item = (&'static str, OsString)> {
    let names = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR"];
    names.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)))
}

fn search_path(bundle: &Path) -> String {
    let inherited =
        std::env::var("PATH").unwrap_or_else(|_| "/usr/local/bin:/usr/bin:/bin".to_owned());
    format!("{}:{inherited}", bundle.display())
}

/// Written by the keeper.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Run {
    Started { process: Identity, at: Timestamp },
    Ended { code: i32 },
}

impl Stored for Run {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn recipe_path(&self) -> PathBuf {
        self.0.join("recipe.json")
    }

    pub fn recipe(&self) -> Result<Recipe, Failure> {
        store::read(&self.recipe_path())?
            .ok_or_else(|| Failure::new(Code::StartFailed, format!("{} is gone", self.0.display())))
    }

    pub fn run_path(&self) -> PathBuf {
        self.0.join("run.json")
    }

    pub fn run(&self) -> Option<Run> {
        store::read(&self.run_path()).ok().flatten()
    }

    /// The keeper listens here and says nothing: a connection ends when the keeper does.
    pub fn socket(&self) -> PathBuf {
        self.0.join("keeper.sock")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }
}
