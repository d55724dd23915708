//! Defines [`Networks`], the trait that repairs the networks of groups and removes unused ones.

use std::collections::BTreeSet;

use async_trait::async_trait;
use cutover_protocol::Failure;
use cutover_spec::Network;
use futures_util::stream::BoxStream;

use crate::Launch;

/// Lists the networks that are needed at the moment of the call.
pub type NeededNetworks<'a> = &'a (dyn Fn() -> BTreeSet<Network> + Send + Sync);

#[async_trait]
pub trait Networks: Send + Sync {
    /// Has an item whenever a container that goes on running leaves a network. It ends when the engine
    /// is lost.
    fn disconnections(&self) -> BoxStream<'_, ()>;

    /// Puts a replica, running or not, back on its networks, and returns those that it had left. One
    /// that cannot work with what they are now is removed, to be created again.
    async fn reconnect(&self, launch: &Launch) -> Result<Vec<Network>, Failure>;

    /// Removes the gateways that run without their network, to be created again, and names them.
    async fn remove_disconnected_gateways(&self) -> Result<Vec<String>, Failure>;

    /// Removes the networks that are not needed, and that no container has.
    async fn remove_unused(&self, needed: NeededNetworks<'_>) -> Result<(), Failure>;
}
