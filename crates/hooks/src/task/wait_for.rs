//! Runs a `wait_for` step: polls a port or a path.

use std::io;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_spec::WaitCondition;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::variables::Variables;
use crate::context::Context;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A port that says nothing for this long is closed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn wait_for(awaited: &WaitCondition, context: Context<'_>) -> Result<(), Failure> {
    let variables = Variables(&context.task.env);
    match awaited {
        WaitCondition::Port { host, port, is_open } => {
            let host = variables.expand(host)?;
            let verb = if *is_open { "open" } else { "close" };
            let unmet = format!("port {port} of {} did not {verb}", host.escape_debug());
            poll(context, &unmet, *is_open, || accepts(&host, *port)).await
        }
        WaitCondition::Path { path, exists } => {
            let path = context.workdir().join(variables.expand(path)?);
            let verb = if *exists { "appear" } else { "go away" };
            let unmet = format!("{} did not {verb}", path.display());
            poll(context, &unmet, *exists, || tokio::fs::try_exists(&path)).await
        }
    }
}

/// An error is neither answer: a mistyped name does not count as a closed port.
async fn poll<Look: Future<Output = io::Result<bool>>>(
    context: Context<'_>,
    unmet: &str,
    wanted: bool,
    look: impl Fn() -> Look,
) -> Result<(), Failure> {
    let mut last_error = None;
    let polling = async {
        loop {
            match look().await {
                Ok(found) if found == wanted => return,
                other => last_error = other.err().map(|error| error.to_string()),
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    context.limit(polling).await.map_err(|why| context.failure(why, unmet).details(last_error))
}

async fn accepts(host: &str, port: u16) -> io::Result<bool> {
    let addresses = lookup_host((host.trim_matches(['[', ']']), port)).await?;
    let tries: FuturesUnordered<_> = addresses.map(TcpStream::connect).collect();
    let any = tries.any(|connection| std::future::ready(connection.is_ok()));
    Ok(timeout(CONNECT_TIMEOUT, any).await.unwrap_or(false))
}
