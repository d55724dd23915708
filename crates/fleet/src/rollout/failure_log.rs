//! Gets the lines that the new replicas wrote when their requests failed, before a rollback removes them.

use std::time::Duration;

use cutover_protocol::agent::ReadFailureLog;

use crate::lease::Lease;

/// A refused release may have users, so its rollback does not wait long for a silent host.
const TIMEOUT: Duration = Duration::from_secs(3);
/// For the time that the call takes to reach the host.
const MARGIN: Duration = Duration::from_secs(1);

/// The details of an error, from the lines of the last `within`. It has none if the host cannot tell.
pub async fn details(lease: &Lease<'_>, paths: Vec<String>, within: Duration) -> Vec<String> {
    let call = ReadFailureLog { generation: lease.generation(), paths, within: within + MARGIN };
    let Ok(Ok(lines)) = tokio::time::timeout(TIMEOUT, lease.client.ask(call)).await else {
        return Vec::new();
    };
    let host = lease.client.host();
    let heading = match lines.first() {
        Some(line) => format!("{} on {host} wrote:", line.replica),
        None => format!("the new replicas on {host} wrote nothing then"),
    };
    [heading].into_iter().chain(lines.iter().map(|line| format!("  {}", line.text))).collect()
}
