//! Runs the preflight checks of `doctor`, and installs engines for `bootstrap`. Both need only a
//! shell on the host.

mod bootstrap;
mod checks;
mod engine;
mod facts;
mod finding;
mod install_commands;
mod machine;
mod peers;
mod ports;
mod reachability;

use cutover_spec::Host;

pub use self::bootstrap::{Bootstrap, InstallPlan};
pub use self::checks::{HostFindings, doctor};
pub use self::finding::{Finding, Level, Topic};
use crate::{SshBackend, Target};

/// A host has a target for each runtime. No list is empty.
fn targets_by_host(backend: &SshBackend) -> Vec<Vec<&Target>> {
    let on = |host: &Host| backend.targets.iter().filter(|target| target.host == *host).collect();
    backend.hosts().into_iter().map(on).collect()
}
