//! Defines [`Installation`], the trait that starts and removes the agent, the proxy and the
//! gateways.

use std::net::SocketAddr;
use std::path::PathBuf;

use async_trait::async_trait;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, Network, ReplicaSpec};
use cutover_state::mirror::Files;

use crate::Launch;

/// Every call may be repeated.
#[async_trait]
pub trait Installation: Send + Sync {
    /// Starts the agent of this build, in place of one of another build.
    async fn start_agent(&self) -> Result<(), Failure>;

    /// Ends an agent that does not answer.
    async fn kill_agent(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Where an agent that cannot write to its home may be listening instead.
    async fn spare_agent_socket(&self) -> Option<PathBuf> {
        None
    }

    /// Makes a new home with these files, for an agent whose own is a stale mount. Only the next agent
    /// can see it.
    async fn recreate_home(&self, _files: &Files) -> Result<(), Failure> {
        Ok(())
    }

    /// Makes again what the installation itself keeps in the home, after that was emptied.
    fn restore_own_files(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Writes the secrets and other files of a replica again if they have gone from the home. Says
    /// whether the replica must be replaced to see them.
    fn restore_replica_files(&self, _launch: &Launch) -> Result<bool, Failure> {
        Ok(false)
    }

    /// The agent's last log lines, to show when it fails to start.
    async fn agent_log(&self) -> Vec<String>;

    /// Starts the proxy of this build, beside any other.
    async fn start_proxy(&self) -> Result<(), Failure>;

    /// The last log lines of this build's proxy.
    async fn proxy_log(&self) -> Vec<String>;

    /// Ends the proxy of a build for good.
    async fn remove_proxy(&self, build: &str) -> Result<(), Failure>;

    /// Refuses a spec that cannot have its networks, and removes an unused one whose setting differs.
    async fn prepare_networks(&self, _group: &Group, _spec: &ReplicaSpec) -> Result<(), Failure> {
        Ok(())
    }

    /// The DNS servers that the host has now. None if they are unknown, or not for containers.
    fn host_dns_servers(&self) -> Option<Vec<SocketAddr>> {
        None
    }

    /// Starts the gateway of a named group's network, in place of one of another build. `is_internal`
    /// counts only if the network is missing.
    async fn start_gateway(&self, network: &Network, is_internal: bool) -> Result<(), Failure>;

    async fn remove_gateway(&self, network: &Network) -> Result<(), Failure>;

    /// Removes the agent, the proxy, every replica and all state. Volumes stay.
    async fn remove_all(&self) -> Result<(), Failure>;
}

/// Files that were sent are not in the agent's memory.
pub(crate) fn copy_is_gone(of: &str) -> Failure {
    Failure::new(Code::StateDamaged, format!("the host's copy of {of} has gone"))
        .hint("`cutover deploy` sends it again")
}
