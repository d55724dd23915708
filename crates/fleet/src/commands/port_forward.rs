//! `port-forward`: carries TCP connections over the one connection to a host's agent.
//!
//! They are calls like any others, so sshd need not allow TCP forwarding.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use cutover_backend::PortForward;
use cutover_protocol::Code;
use cutover_protocol::agent::{ClosePort, MAX_PORT_DATA, OpenPort, ReadPort, WritePort};
use cutover_protocol::console::Data;
use cutover_spec::{Selector, ServiceName};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};

use crate::agent_client::AgentClient;
use crate::{Error, ExecTarget, HostFailure, SshBackend};

/// Further clients wait, so that the agent keeps files and memory for its own work.
const MAX_CONNECTIONS: usize = 256;
/// A deploy by another build replaces the agent within this time.
const AGENT_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

pub struct SshForward {
    backend: SshBackend,
    service: ServiceName,
    port: u16,
    /// Where new connections go. Those that are open keep the one that they began on.
    target: Mutex<Rc<ExecTarget>>,
    slots: Semaphore,
}

impl SshForward {
    pub async fn connect(
        backend: &SshBackend,
        selector: &Selector,
        port: u16,
    ) -> Result<Self, Error> {
        let target = ExecTarget::find(backend, selector).await?;
        // This closes nothing, but an agent that cannot forward says so now.
        target.client.ask(ClosePort { connection: 0 }).await?;
        Ok(Self {
            backend: backend.clone(),
            service: target.status.service.clone(),
            port,
            target: Mutex::new(Rc::new(target)),
            slots: Semaphore::new(MAX_CONNECTIONS),
        })
    }

    /// Where the link is lost or the service has moved, it looks for the service once more.
    async fn open(&self) -> Result<(Rc<ExecTarget>, u64), Error> {
        let call = || OpenPort { service: self.service.clone(), port: self.port };
        let mut target = self.target.lock().await.clone();
        let mut opened = target.client.ask(call()).await;
        let is_elsewhere = |failed: &HostFailure| {
            matches!(failed.failure.code, Code::LinkLost | Code::NoReplica | Code::NotDeployed)
        };
        if opened.as_ref().is_err_and(is_elsewhere) {
            target = self.replace(&target).await?;
            opened = target.client.ask(call()).await;
        }
        Ok((target, opened?))
    }

    /// Connections that fail together share one new login.
    async fn replace(&self, failed: &Rc<ExecTarget>) -> Result<Rc<ExecTarget>, Error> {
        let mut target = self.target.lock().await;
        let deadline = Instant::now() + AGENT_TIMEOUT;
        while Rc::ptr_eq(&target, failed) {
            match ExecTarget::find(&self.backend, &Selector::from(&self.service)).await {
                Ok(found) => *target = Rc::new(found),
                Err(error)
                    if matches!(error.summary().code, Code::AgentDown | Code::LinkLost)
                        && Instant::now() < deadline =>
                {
                    sleep(RETRY).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(target.clone())
    }
}

/// A replica that has stopped reading may still answer, so only the client's failure is one here.
async fn upload(agent: &AgentClient, connection: u64, mut from: ReadHalf<'_>) -> Result<(), End> {
    loop {
        // An idle connection has no buffer.
        from.peek(&mut [0]).await.map_err(|_| End::ClientLeft)?;
        let mut bytes = Vec::with_capacity(MAX_PORT_DATA);
        let length = from.read_buf(&mut bytes).await.map_err(|_| End::ClientLeft)?;
        if agent.ask(WritePort { connection, data: Data(bytes) }).await.is_err() || length == 0 {
            return Ok(());
        }
    }
}

async fn download(agent: &AgentClient, connection: u64, mut to: WriteHalf<'_>) -> Result<(), End> {
    loop {
        let Data(bytes) = agent.ask(ReadPort { connection }).await.map_err(End::Broken)?;
        if bytes.is_empty() {
            return to.shutdown().await.map_err(|_| End::ClientLeft);
        }
        to.write_all(&bytes).await.map_err(|_| End::ClientLeft)?;
    }
}

/// Why both directions end at once.
enum End {
    ClientLeft,
    Broken(HostFailure),
}

#[async_trait(?Send)]
impl PortForward for SshForward {
    fn service(&self) -> &ServiceName {
        &self.service
    }

    async fn carry(&self, client: &mut TcpStream) -> Result<(), Error> {
        let _slot = self.slots.acquire().await;
        let (target, connection) = self.open().await?;
        let (agent, (from, to)) = (&target.client, client.split());
        let carried =
            tokio::try_join!(upload(agent, connection, from), download(agent, connection, to));
        agent.ask(ClosePort { connection }).await.ok();
        match carried {
            Err(End::Broken(failed)) => Err(failed.into()),
            Ok(_) | Err(End::ClientLeft) => Ok(()),
        }
    }
}
