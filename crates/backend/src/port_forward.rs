//! The `PortForward` trait: carries connections from this machine to a port of a service.

use async_trait::async_trait;
use cutover_spec::ServiceName;
use tokio::net::TcpStream;

use crate::Error;

#[async_trait(?Send)]
pub trait PortForward {
    fn service(&self) -> &ServiceName;

    /// Joins a client to a replica that is ready now, until both have ended. Many may run at once.
    async fn carry(&self, client: &mut TcpStream) -> Result<(), Error>;
}
