//! Carries requests to the control sockets of the host's proxies.

use async_trait::async_trait;
use cutover_protocol::Failure;
use cutover_protocol::proxy::{self, Request};
use cutover_state::ProxyDir;
use serde_json::Value;

#[async_trait]
pub trait Transport: Send + Sync {
    /// The builds that have a proxy here.
    fn builds(&self) -> Vec<String>;

    async fn call(&self, build: &str, request: &Request) -> Result<Value, Failure>;

    /// Removes the socket of a proxy that has gone.
    fn forget(&self, build: &str);

    /// Whether the agent can reach no socket, so that a proxy's silence says nothing of the proxy.
    fn is_cut_off(&self) -> bool {
        false
    }
}

#[async_trait]
impl Transport for ProxyDir {
    fn builds(&self) -> Vec<String> {
        self.builds()
    }

    async fn call(&self, build: &str, request: &Request) -> Result<Value, Failure> {
        proxy::call(&self.socket(build), request).await
    }

    fn forget(&self, build: &str) {
        std::fs::remove_file(self.socket(build)).ok();
    }

    fn is_cut_off(&self) -> bool {
        self.is_in_stale_mount()
    }
}
