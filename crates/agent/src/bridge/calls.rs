//! Makes the few calls of the agent that the bridge needs itself.

use cutover_protocol::agent::{AgentInfo, Answer, Body, Call, Method, Ping};
use cutover_protocol::{Code, Failure, lines};
use cutover_runtime::Installation;
use cutover_state::{StateDir, socket};
use std::path::Path;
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

/// What is at an agent's socket.
pub enum Found {
    Agent(UnixStream, Box<AgentInfo>),
    /// It takes the connection, and does not answer.
    Silent,
    Nothing,
}

pub async fn find(path: &Path) -> Found {
    let Ok(mut agent) = socket::connect(path).await else { return Found::Nothing };
    let began = Instant::now();
    match ask(&mut agent, Ping {}).await {
        Some(info) => Found::Agent(agent, Box::new(info)),
        None if began.elapsed() >= ANSWER_TIMEOUT => Found::Silent,
        None => Found::Nothing,
    }
}

pub async fn connect(home: &StateDir) -> Option<(UnixStream, AgentInfo)> {
    match find(&home.agent_socket()).await {
        Found::Agent(agent, info) => Some((agent, *info)),
        Found::Silent | Found::Nothing => None,
    }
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
