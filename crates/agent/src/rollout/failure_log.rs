//! Finds the lines that a new replica wrote when its requests failed, such as a traceback.

use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::agent::ReadFailureLog;
use cutover_protocol::log_excerpt::{self, Relevance};
use cutover_protocol::status::LogLine;
use cutover_runtime::LogSpan;
use cutover_spec::ReplicaName;
use futures_util::StreamExt;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::timeout;

use crate::service::Service;

const MAX_REPLICAS: usize = 8;
const SEARCHED_LINES: u32 = 2000;
/// The rollback waits for this.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// A log in JSON has a whole traceback on one line.
const MAX_LINE: usize = 4000;

/// The lines of the one replica that says most.
pub async fn read(service: &Service, call: &ReadFailureLog) -> Result<Vec<LogLine>, Failure> {
    let names: Vec<ReplicaName> = {
        let state = service.state();
        let revision = &state.rollout_for(&call.generation)?.release.revision;
        let replicas = state.replicas.of_revision(revision).take(MAX_REPLICAS);
        replicas.map(|replica| replica.planned.name.clone()).collect()
    };
    let since = Timestamp::now().checked_sub(call.within).unwrap_or(Timestamp::MIN);
    let mut reads = Vec::new();
    for name in &names {
        let lines = service.logs(name, LogSpan::Last(SEARCHED_LINES)).map(shortened);
        reads.push(timeout(READ_TIMEOUT, lines.collect::<Vec<_>>()));
    }
    let mut best = (Relevance::None, Vec::new());
    for mut lines in join_all(reads).await.into_iter().flatten() {
        lines.retain(|line| line.time >= since);
        let (relevance, range) = log_excerpt::find(&lines, &call.paths);
        if relevance > best.0 || best.1.is_empty() {
            best = (relevance, lines[range].to_vec());
        }
    }
    Ok(best.1)
}

fn shortened(line: LogLine) -> LogLine {
    let text = line.text.chars().take(MAX_LINE).collect();
    LogLine { text, ..line }
}
