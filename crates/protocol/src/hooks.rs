//! Defines the calls that the CLI makes to a hook runner: the process that runs steps on a host or
//! a delegate, as the SSH user. It is the CLI's own build, and lives as long as its connection.
//!
//! When the connection ends or goes silent, the runner cancels its tasks, runs its pending undos,
//! newest first, and exits. Any message counts as a keepalive, and is answered.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use cutover_spec::{Host, HttpCall, ServiceName, WaitCondition};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::call::methods;

/// The most output of a task that is kept for `register`.
pub const MAX_OUTPUT: usize = 64 << 10;

methods! {
    RunTask as "perform": Line => Output,
    Cancel: () => (),
    RegisterUndo as "owe": () => (),
    RunUndo as "pay": Line => (),
    ListUndos as "debts": () => Vec<PendingUndo>,
    RecoverUndos as "recover": () => Vec<PendingUndo>,
    ListServers as "survey": () => Vec<Server>,
}

/// Runs one attempt of a task. A failure has the last lines of output as its details.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunTask {
    /// Chosen by the CLI, and not used twice on one connection.
    pub ticket: u64,
    pub task: Task,
}

/// Ends a task, and answers once nothing of it runs. It is no error if it has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cancel {
    pub ticket: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub work: Work,
    /// Added to the runner's own environment.
    pub env: BTreeMap<String, String>,
    /// The default is the user's home.
    pub workdir: Option<PathBuf>,
    pub timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// With `sh -c`.
    Run(String),
    /// Its output is the response's body.
    Http(HttpCall),
    WaitFor(WaitCondition),
    /// Drains a server of HAProxy's, and waits for its requests to end. Running out of time is no
    /// failure: a line says how many are left.
    TakeOut(ServerName),
    /// Makes it ready again. If it `was_up`, that is done once HAProxy's checks pass.
    PutBack {
        server: ServerName,
        was_up: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerName {
    pub socket: String,
    pub backend: String,
    pub server: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub text: String,
    /// It is not part of the task's [`Output`].
    #[serde(rename = "is_aside")]
    pub is_diagnostic: bool,
}

/// Standard output, without its final line ends. None where it exceeds [`MAX_OUTPUT`], or is not text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Output(pub Option<String>);

/// Stores an undo, or replaces the one with that number. Returns once it is on disk.
#[derive(Debug, Serialize, Deserialize)]
pub struct RegisterUndo {
    pub number: u64,
    #[serde(rename = "debt")]
    pub undo: Undo,
}

/// An undo that must run, whatever becomes of the CLI. Runners store it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    pub service: ServiceName,
    /// The host that stays out of service until this has run. None for the undo of a batch's or a
    /// deploy's step.
    pub host: Option<Host>,
    /// The step's name.
    pub step: String,
    pub task: Task,
    pub retries: u32,
    pub delay: Duration,
}

/// Runs an undo now, with its retries. One that fails stays stored, for [`RecoverUndos`].
#[derive(Debug, Serialize, Deserialize)]
pub struct RunUndo {
    pub number: u64,
}

/// Lists the pending undos of all of this user's runners, running or not.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListUndos {}

/// Runs the undos that earlier runners left for a service, on these hosts or on none in particular.
/// It first waits for a runner that is still running to finish its own. Returns the undos that it
/// tried.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecoverUndos {
    pub service: ServiceName,
    pub hosts: Vec<Host>,
    /// The undo commands that the file has now. Any other is dropped if it fails, or one with a
    /// mistake in it would stay pending for ever.
    pub undos: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingUndo {
    pub service: ServiceName,
    pub host: Option<Host>,
    pub step: String,
    pub since: Timestamp,
    /// Its runner is still running, and will run it.
    #[serde(rename = "is_attended")]
    pub is_attended: bool,
    /// Why the last attempt failed.
    pub failure: Option<String>,
}

/// Lists the servers of a backend of HAProxy's. It fails unless the socket has `level admin`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListServers {
    pub socket: String,
    pub backend: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    /// Its IP address, and the name that it was resolved from.
    pub addresses: Vec<String>,
    /// It is neither in maintenance nor being drained.
    pub is_enabled: bool,
    pub is_up: bool,
    /// Its last check failed, so it may be down in a moment.
    pub is_failing: bool,
    /// With a weight of 0, it gets only the requests that stick to it.
    pub has_weight: bool,
    pub is_backup: bool,
    /// The `backend/server` whose state it follows, a drain included.
    pub tracks: Option<String>,
}

impl Server {
    /// Whether new requests can reach it. They reach a backup only while no other server takes them.
    pub fn takes_requests(&self) -> bool {
        self.is_enabled && self.is_up && self.has_weight
    }

    /// Whether it can be counted on while other servers are out.
    pub fn is_serving(&self) -> bool {
        self.takes_requests() && !self.is_backup && !self.is_failing
    }
}
