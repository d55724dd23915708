//! Taking a server out of HAProxy, and putting it back.
//!
//! Only the waits can be cut short. A command that was abandoned could take effect after its undo.

mod backend;
mod socket;

use std::time::Duration;

use cutover_protocol::runner::{ListServers, Server, ServerName};
use cutover_protocol::{Code, Failure};

use self::backend::{Activity, Backend};
use crate::task::{Context, Interruption};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn survey(call: &ListServers) -> Result<Vec<Server>, Failure> {
    Backend::open(&call.socket, &call.backend).await?.survey().await
}

pub async fn take_out(name: &ServerName, context: Context<'_>) -> Result<(), Failure> {
    let backend = Backend::open(&name.socket, &name.backend).await?;
    let server = backend.server(&name.server).await?;
    // Draining would end its maintenance.
    if !server.is_in_maintenance() {
        backend.set(&server, "drain").await?;
    }
    let left = watch(backend, name, context, |it| it.requests() == 0).await?.requests();
    if left > 0 {
        let (ServerName { backend, server, .. }, timeout) = (name, context.timeout());
        let requests = if left == 1 { "request" } else { "requests" };
        let remark = format!("{backend}/{server} still has {left} {requests} after {timeout}");
        context.limit(context.audience.remark(remark)).await.ok();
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
    let activity = watch(backend, name, context, Activity::is_healthy).await?;
    if activity.is_healthy() {
        return Ok(());
    }
    let (ServerName { backend, server, .. }, timeout) = (name, context.timeout());
    let message =
        format!("{backend}/{server} is ready in HAProxy, but was not up within {timeout}");
    Err(Failure::new(Code::Balancer, message)
        .details([activity.describe()])
        .hint("it gets traffic once HAProxy's check passes; see why that fails"))
}

/// The server's activity once it is as wanted, or when the time is up.
async fn watch(
    backend: Backend<'_>,
    name: &ServerName,
    context: Context<'_>,
    is_wanted: fn(&Activity) -> bool,
) -> Result<Activity, Failure> {
    let watching = async {
        loop {
            let activity = backend.activity(&name.server).await?;
            if is_wanted(&activity) {
                return Ok(activity);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    match context.limit(watching).await {
        Ok(activity) => activity,
        Err(Interruption::TimedOut) => backend.activity(&name.server).await,
        Err(cancelled) => Err(context.failure(cancelled, "")),
    }
}
