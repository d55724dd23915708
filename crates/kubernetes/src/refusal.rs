//! What has no meaning on a cluster.

use cutover_protocol::{Code, Failure};

/// The refusal of a command or a flag.
pub fn only_on_hosts(what: &str) -> Failure {
    Failure::new(Code::Usage, format!("{what} is for SSH hosts, and the file is for Kubernetes"))
        .hint("`--hosts` names hosts in place of the file's cluster")
}
