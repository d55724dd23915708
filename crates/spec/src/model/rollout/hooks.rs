//! Describes the hooks of a rollout, and the steps that run at each.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Host;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    BeforeDeploy,
    BeforeBatch,
    BeforeHost,
    AfterHost,
    AfterBatch,
    AfterDeploy,
    OnFailure,
}

impl Hook {
    pub const ALL: [Self; 7] = [
        Self::BeforeDeploy,
        Self::BeforeBatch,
        Self::BeforeHost,
        Self::AfterHost,
        Self::AfterBatch,
        Self::AfterDeploy,
        Self::OnFailure,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::BeforeDeploy => "before_deploy",
            Self::BeforeBatch => "before_batch",
            Self::BeforeHost => "before_host",
            Self::AfterHost => "after_host",
            Self::AfterBatch => "after_batch",
            Self::AfterDeploy => "after_deploy",
            Self::OnFailure => "on_failure",
        }
    }

    pub fn is_per_host(self) -> bool {
        matches!(self, Self::BeforeHost | Self::AfterHost)
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}

/// No hook has an empty list.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Steps(pub BTreeMap<Hook, Vec<Step>>);

impl Steps {
    pub fn at(&self, hook: Hook) -> &[Step] {
        self.0.get(&hook).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (Hook, &Step)> {
        self.0.iter().flat_map(|(hook, steps)| steps.iter().map(|step| (*hook, step)))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// One line of text.
    pub name: String,
    pub action: StepAction,
    /// With none, it runs on the host being deployed, or on the first of the batch or the deploy.
    pub delegates: Vec<Host>,
    /// For each try.
    pub timeout: Duration,
    pub retries: u32,
    /// The pause between tries.
    pub delay: Duration,
    /// How many hosts may be in this step at once.
    pub throttle: Option<u32>,
    /// `when: changed`
    pub needs_change: bool,
    /// The variable that gets its output.
    pub register: Option<String>,
    /// `delegate_facts`: all hosts see that variable.
    pub shares_output: bool,
    /// A shell command.
    pub undo: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum StepAction {
    /// A shell command.
    Run(String),
    /// The command of a one-off copy of the new revision.
    Exec(Vec<String>),
    Http(HttpCall),
    WaitFor(WaitCondition),
}

/// `$NAME` and `${NAME}` stand for variables in the URL and in the values of `headers` and `json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HttpCall {
    pub method: String,
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: HttpBody,
    /// With none, any 2xx passes.
    pub statuses: Vec<u16>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HttpBody {
    None,
    /// Sent as written.
    Text(String),
    /// An object whose values are strings.
    Json(BTreeMap<String, String>),
}

/// `host` and `path` may hold variables.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitCondition {
    Port { host: String, port: u16, is_open: bool },
    Path { path: String, exists: bool },
}
