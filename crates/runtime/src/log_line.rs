//! Parses a timestamped line of a container's or a process's log.

use cutover_protocol::status::LogLine;
use cutover_spec::ReplicaName;

/// Reads `<time> <text>`, the form of the engine's log lines and of a supervisor's.
pub(crate) fn log_line(replica: &ReplicaName, stamped: &[u8]) -> Option<LogLine> {
    let stamped = String::from_utf8_lossy(stamped);
    let (time, text) = stamped.split_once(' ')?;
    let text = text.trim_end_matches(['\n', '\r']).to_owned();
    Some(LogLine { time: time.parse().ok()?, replica: replica.clone(), text })
}
