//! Collects what a job prints.

use std::collections::VecDeque;

use cutover_protocol::hooks::{MAX_OUTPUT, Output};

const LAST_LINES: usize = 20;

#[derive(Default)]
pub struct Transcript {
    /// Masked, since they are shown.
    last: VecDeque<String>,
    /// As it was printed, since `register` passes it on.
    whole: String,
    is_too_long: bool,
}

impl Transcript {
    pub fn add(&mut self, line: &str, masked: &str) {
        self.last.drain(..self.last.len().saturating_sub(LAST_LINES - 1));
        self.last.push_back(masked[..masked.floor_char_boundary(1000)].to_owned());
        self.is_too_long |= self.whole.len() + line.len() > MAX_OUTPUT;
        if !self.is_too_long {
            self.whole.extend([line, "\n"]);
        }
    }

    pub fn last_lines(&self) -> Vec<String> {
        self.last.iter().cloned().collect()
    }

    pub fn output(&self) -> Output {
        Output((!self.is_too_long).then(|| self.whole.trim_end_matches('\n').to_owned()))
    }
}
