//! What the CLI says to a runner: the process that carries out steps on a host or a delegate, as the
//! SSH user. It is of the CLI's own build, and lives as long as its connection.
//!
//! When that ends or falls silent, the runner ends the tasks in progress, pays its debts, the newest
//! first, and exits. Any message is a sign of life, and is answered.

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

/// One try of a task. It fails with the last lines of output as its details.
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
    /// Where there is none: the user's home.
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
    pub is_aside: bool,
}

/// Standard output, without its final line ends. None where it exceeds [`MAX_OUTPUT`], or is not text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Output(pub Option<String>);

/// Stores a debt, or replaces the one of that number. It answers once the debt is on disk.
#[derive(Debug, Serialize, Deserialize)]
pub struct RegisterUndo {
    pub number: u64,
    pub debt: Undo,
}

/// An undo that must run, whatever becomes of the CLI. Runners store it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    pub service: ServiceName,
    /// The host that is out until it is paid. None for the undo of a batch's or a deploy's step.
    pub host: Option<Host>,
    /// The step's name.
    pub step: String,
    pub task: Task,
    pub retries: u32,
    pub delay: Duration,
}

/// Runs a debt's task now, with its retries. A debt that fails stays stored, for `Recover`.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunUndo {
    pub number: u64,
}

/// Lists the unpaid debts of every runner of this user, living or not.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListUndos {}

/// Pays what earlier runners owe for a service, on these hosts or on none in particular. It first
/// waits for a runner that still lives to pay its own. It answers with those that it tried.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecoverUndos {
    pub service: ServiceName,
    pub hosts: Vec<Host>,
    /// The undo commands that the file has now. Any other is forgotten if it fails, or one with a
    /// mistake in it would be owed for ever.
    pub undos: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingUndo {
    pub service: ServiceName,
    pub host: Option<Host>,
    pub step: String,
    pub since: Timestamp,
    /// Its runner lives, and will pay it.
    pub is_attended: bool,
    /// Why the last try to pay it failed.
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
