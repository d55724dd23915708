//! Defines the files in a process replica's folder, which the agent and the supervisor share.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cutover_protocol::{Code, Failure};
use cutover_spec::{Revision, Secret, ServiceName};
use cutover_state::store::{self, Stored};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::identity::Identity;
use crate::{Launch, LaunchKind};

/// What to run. The agent writes it once.
#[derive(Serialize, Deserialize)]
pub struct ProcessSpec {
    pub service: ServiceName,
    pub kind: LaunchKind,
    pub revision: Revision,
    pub index: u32,
    pub port: u16,
    pub command: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub workdir: PathBuf,
}

impl Stored for ProcessSpec {
    const FORMAT: u32 = 1;
}

impl ProcessSpec {
    /// `secrets` is the folder of its secret files.
    pub fn new(launch: &Launch, port: u16, workdir: PathBuf, secrets: &Path) -> Self {
        let template = &launch.template;
        let variables = template.env().map(|(name, value)| (name.to_owned(), Secret::new(value)));
        let paths = template.file_variables(secrets).map(|(name, path)| (name, Secret::new(path)));
        Self {
            service: launch.service.clone(),
            kind: launch.kind,
            revision: launch.revision.clone(),
            index: launch.index,
            port,
            command: template.app.command.clone(),
            env: variables.chain(paths).collect(),
            workdir,
        }
    }

    /// The replica's whole environment, with the `cutover` of `bundle` on its path.
    pub fn environment(&self, bundle: &Path) -> BTreeMap<&str, OsString> {
        let own = self.env.iter().map(|(name, value)| (name.as_str(), value.expose().into()));
        let mut all: BTreeMap<&str, OsString> = inherited().collect();
        all.insert("PATH", search_path(bundle).into());
        all.extend(own.chain([("PORT", self.port.to_string().into())]));
        all
    }

    /// The replica's command, as the leader of a new process group.
    pub fn command(&self, bundle: &Path) -> Command {
        let mut command = Command::new(self.program());
        command.args(self.command.iter().skip(1)).current_dir(&self.workdir).env_clear();
        command.envs(self.environment(bundle)).process_group(0).kill_on_drop(true);
        command
    }

    pub fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    pub fn not_started(&self, error: impl std::fmt::Display) -> Failure {
        let message =
            format!("could not run `{}` in {}: {error}", self.program(), self.workdir.display());
        Failure::new(Code::StartFailed, message)
            .hint("check the command: the program must be on the host, and executable")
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

/// The state of the latest run. The supervisor writes it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Started { process: Identity, at: Timestamp },
    Ended { code: i32 },
}

impl Stored for RunState {
    const FORMAT: u32 = 1;
}

#[derive(Debug, Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn spec_path(&self) -> PathBuf {
        self.0.join("recipe.json")
    }

    pub fn spec(&self) -> Result<ProcessSpec, Failure> {
        store::read(&self.spec_path())?
            .ok_or_else(|| Failure::new(Code::StartFailed, format!("{} is gone", self.0.display())))
    }

    pub fn run_path(&self) -> PathBuf {
        self.0.join("run.json")
    }

    pub fn run(&self) -> Option<RunState> {
        store::read(&self.run_path()).ok().flatten()
    }

    /// The supervisor listens here and sends nothing, so a connection ends when the supervisor
    /// does.
    pub fn socket(&self) -> PathBuf {
        self.0.join("keeper.sock")
    }

    pub fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_recipe_opens() {
        cutover_testkit::stored::assert_formats::<ProcessSpec>(&[include_str!(
            "../../samples/recipe.1.json"
        )]);
    }

    #[test]
    fn every_stored_run_opens() {
        cutover_testkit::stored::assert_formats::<RunState>(&[
            include_str!("../../samples/run.1-started.json"),
            include_str!("../../samples/run.1-ended.json"),
        ]);
    }
}
