//! Holds what a command found or did, both as JSON and as lines of text.

use serde::Serialize;
use serde_json::Value;

#[derive(Default)]
pub struct Report {
    /// The `data` of `--json`.
    pub data: Value,
    pub lines: Vec<String>,
    /// For `exec` and `run`, the exit code of the user's command.
    pub exit_code: u8,
}

impl Report {
    pub fn new(data: impl Serialize, lines: impl IntoIterator<Item = String>) -> Self {
        let data = serde_json::to_value(data).unwrap_or_default();
        Self { data, lines: lines.into_iter().collect(), exit_code: 0 }
    }
}
