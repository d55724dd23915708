//! Drains a server in HAProxy, and enables it again.
//!
//! Only the waits can be cut short. A command that was abandoned could take effect after its undo.

mod backend;
mod socket;

use std::time::Duration;

use cutover_protocol::hooks::{ListServers, Server, ServerName};
use cutover_protocol::{Code, Failure};

use self::backend::{Backend, ServerStats};
use crate::context::{Context, Interruption};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn list_servers(call: &ListServers) -> Result<Vec<Server>, Failure> {
    Backend::open(&call.socket, &call.backend).await?.list_servers().await
}

pub async fn take_out(name: &ServerName, context: Context<'_>) -> Result<(), Failure> {
    let backend = Backend::open(&name.socket, &name.backend).await?;
    let server = backend.server(&name.server).await?;
    // Draining would end its maintenance.
    if !server.is_in_maintenance() {
        backend.set(&server, "drain").await?;
    }
    let left = watch(backend, name, context, |stats| stats.requests() == 0).await?.requests();
    if left > 0 {
        let (ServerName { backend, server, .. }, timeout) = (name, context.timeout());
        let requests = if left == 1 { "request" } else { "requests" };
        let note = format!("{backend}/{server} still has {left} {requests} after {timeout}");
        context.limit(context.listener.note(note)).await.ok();
    }
    Ok(())
}

pub async fn put_back(
    name: &ServerName,
    was_up: bool,
    context: Context<'_>,
) -> Result<(), Failure> {
    let backend = Backend::open(&name.socket, &name.backend).await?;
    backend.set(&backend.server(&name.server).await?, "ready").await?;
    if !was_up {
        return Ok(());
    }
    let stats = watch(backend, name, context, ServerStats::is_healthy).await?;
    if stats.is_healthy() {
        return Ok(());
    }
    let (ServerName { backend, server, .. }, timeout) = (name, context.timeout());
    let message =
        format!("{backend}/{server} is ready in HAProxy, but was not up within {timeout}");
    Err(Failure::new(Code::Balancer, message)
        .details([stats.describe()])
        .hint("it gets traffic once HAProxy's check passes; see why that fails"))
}

/// Polls the server's statistics until they are as wanted or the time is up, and returns the last.
async fn watch(
    backend: Backend<'_>,
    name: &ServerName,
    context: Context<'_>,
    is_wanted: fn(&ServerStats) -> bool,
) -> Result<ServerStats, Failure> {
    let watching = async {
        loop {
            let stats = backend.stats(&name.server).await?;
            if is_wanted(&stats) {
                return Ok(stats);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    match context.limit(watching).await {
        Ok(stats) => stats,
        Err(Interruption::TimedOut) => backend.stats(&name.server).await,
        Err(cancelled) => Err(context.failure(cancelled, "")),
    }
}
