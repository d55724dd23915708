//! What it takes to keep cutover's own two processes on a host.

use async_trait::async_trait;
use cutover_wire::Failure;

use crate::Bundle;

/// Every call may be repeated.
#[async_trait]
pub trait Installation: Send + Sync {
    /// Starts the agent of this bundle, in place of one of another build.
    async fn start_agent(&self, bundle: &Bundle) -> Result<(), Failure>;

    /// The agent's last words, for when it does not come up.
    async fn agent_log(&self) -> Vec<String>;

    /// Starts the proxy of the agent's own build, beside any other.
    async fn start_proxy(&self, bundle: &Bundle) -> Result<(), Failure>;

    /// Ends the proxy of a build for good.
    async fn remove_proxy(&self, build: &str) -> Result<(), Failure>;

    /// Removes the agent, the proxy, every replica and all state. Volumes stay.
    async fn remove_all(&self, bundle: &Bundle) -> Result<(), Failure>;
}
