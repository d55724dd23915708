//! Captures a task's output and its last lines, in bounded memory.

use std::collections::VecDeque;

use cutover_protocol::hooks::{MAX_OUTPUT, Output};

/// The rest of a longer line is not shown.
const MAX_LINE: usize = 4096;
const LAST_LINES: usize = 20;

/// Cuts a stream into lines.
#[derive(Default)]
pub struct LineSplitter {
    line: Vec<u8>,
    is_cut: bool,
}

impl LineSplitter {
    /// The lines that these bytes complete.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        for &byte in bytes {
            match byte {
                b'\n' => lines.push(self.take()),
                _ if self.line.len() < MAX_LINE => self.line.push(byte),
                _ => self.is_cut = true,
            }
        }
        lines
    }

    /// A last line that has no end.
    pub fn finish(&mut self) -> Option<String> {
        (!self.line.is_empty()).then(|| self.take())
    }

    fn take(&mut self) -> String {
        let Self { line, is_cut } = std::mem::take(self);
        let text = String::from_utf8_lossy(&line);
        format!("{}{}", text.trim_end_matches('\r'), if is_cut { "…" } else { "" })
    }
}

#[derive(Default)]
pub struct CapturedOutput {
    output: Vec<u8>,
    is_too_long: bool,
    last_lines: VecDeque<String>,
}

impl CapturedOutput {
    pub fn keep_output(&mut self, bytes: &[u8]) {
        let (kept, excess) = bytes.split_at(bytes.len().min(MAX_OUTPUT - self.output.len()));
        self.output.extend(kept);
        self.is_too_long |= excess.iter().any(|byte| !b"\r\n".contains(byte));
    }

    pub fn keep_line(&mut self, line: String) {
        if self.last_lines.len() == LAST_LINES {
            self.last_lines.pop_front();
        }
        self.last_lines.push_back(line);
    }

    /// No variable can hold a NUL, so output with one is not text.
    pub fn into_output(self) -> Output {
        let text = String::from_utf8(self.output).ok();
        let text = text.filter(|text| !self.is_too_long && !text.contains('\0'));
        Output(text.map(|text| text.trim_end_matches(['\r', '\n']).to_owned()))
    }

    pub fn into_last_lines(self) -> VecDeque<String> {
        self.last_lines
    }
}
