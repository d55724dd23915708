//! The real binary with plain processes on loopback. These tests need no root, Docker or network.

#[path = "../any_runtime/mod.rs"]
mod any_runtime;
mod budgets;
mod checks;
mod custody;
mod daily;
mod dashboard;
mod deploy;
mod drain;
mod environments;
mod example;
mod files;
mod gate;
mod groups;
mod history;
mod hold;
mod hooks;
mod interruption;
mod json;
mod leases;
mod logs;
mod manual;
mod notify;
mod plan;
mod proxy;
mod removal;
mod rendering;
mod revisions;
mod rollback;
mod routing;
mod runner;
mod scale;
mod secrets;
mod shipped_files;
mod simulate;
mod snapshots;
mod standby;
mod starting;
mod steps;
mod tls;
mod upgrades;
mod verify;
mod watch;

use cutover_testkit::Artifacts;

const ARTIFACTS: Artifacts =
    Artifacts { cutover: env!("CARGO_BIN_EXE_cutover"), cache: env!("CARGO_TARGET_TMPDIR") };
