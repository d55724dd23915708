//! Makes the few calls of the agent that the bridge needs itself.

use cutover_protocol::agent::{AgentInfo, Answer, Body, Call, Method, Ping};
use cutover_protocol::{Code, Failure, lines};
use cutover_runtime::Installation;
use cutover_state::{StateDir, socket};
use std::time::Duration;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

pub const START_TIMEOUT: Duration = Duration::from_secs(30);
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn ask<M: Method>(agent: &mut UnixStream, method: M) -> Option<M::Reply> {
    let call = Call { id: 0, request: method.into_request() };
    lines::send(agent, &call).await.ok()?;
    match timeout(ANSWER_TIMEOUT, lines::Reader::new(agent).next::<Answer>())
        .await
        .ok()?
        .ok()??
        .body
    {
        Body::Done(Ok(reply)) => serde_json::from_value(reply).ok(),
        _ => None,
    }
}

pub async fn connect(home: &StateDir) -> Option<(UnixStream, AgentInfo)> {
    let mut agent = socket::connect(&home.agent_socket()).await.ok()?;
    let info = ask(&mut agent, Ping {}).await?;
    Some((agent, info))
}

/// Starts an installation's agent, and waits until an agent answers.
pub async fn start(
    installation: &dyn Installation,
    home: &StateDir,
) -> Result<(UnixStream, AgentInfo), Failure> {
    installation.start_agent().await?;
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(connected) = connect(home).await {
            return Ok(connected);
        }
        sleep(Duration::from_millis(10)).await;
    }
    let log = installation.agent_log().await;
    let last = log.last().map_or("its log is empty", String::as_str);
    Err(Failure::reported(Code::AgentDown, format!("cutover's agent did not start: {last}"))
        .details(log))
}
