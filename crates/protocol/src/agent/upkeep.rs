//! Work on a service that rolls out no revision.

use super::Generation;
use crate::console::{Input, Job, Size};
use crate::report::Intent;
use cutover_spec::ServiceName;
use serde::{Deserialize, Serialize};

/// Begins or ends maintenance, and answers once the proxy knows.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetMaintenance {
    pub turn: Generation,
    pub user: String,
    pub is_on: bool,
    pub message: Option<String>,
}

/// Answers with the images that were removed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Prune {
    pub turn: Generation,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Delete {
    pub turn: Generation,
    /// Also removes the volumes that were created for the service.
    pub volumes: bool,
}

/// Replaces one replica, the new one first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replace {
    pub turn: Generation,
    pub intent: Intent,
    pub index: u32,
}

/// Stops an accessory for as long as the lease lasts.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pause {
    pub turn: Generation,
}

/// Ends a pause, and answers once the accessory is as it was before.
#[derive(Debug, Serialize, Deserialize)]
pub struct Resume {
    pub turn: Generation,
}

/// Runs a command, and answers with its exit code. A connection has one at a time.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenConsole {
    pub service: ServiceName,
    pub job: Job,
    pub terminal: Option<Size>,
    /// Masks secrets in what the command says on its error stream.
    pub masks_errors: bool,
}

/// Input for the command of `Open`. It is answered once the command has taken it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConsoleInput(pub Input);
