//! Defines [`EngineHealth`], through which the agent watches a container engine itself.

use async_trait::async_trait;
use cutover_protocol::Failure;
use cutover_protocol::figures::DiskRole;
use cutover_spec::{ReplicaName, ServiceName};
use futures_util::stream::BoxStream;

#[async_trait]
pub trait EngineHealth: Send + Sync {
    /// The cheapest call that the engine answers. The caller sets the deadline.
    async fn ping(&self) -> Result<(), Failure>;

    /// Paths in the agent's own container that lie on the engine's disks.
    fn disks(&self) -> &'static [(DiskRole, &'static str)];

    /// Names each container in which the kernel kills a process for lack of memory, even if the
    /// container goes on. The stream ends when the engine is lost.
    fn memory_kills(&self) -> BoxStream<'static, MemoryKill>;
}

#[derive(Debug, Clone)]
pub struct MemoryKill {
    pub service: ServiceName,
    pub replica: ReplicaName,
    /// It was not in the app's own container.
    pub is_in_sidecar: bool,
}
