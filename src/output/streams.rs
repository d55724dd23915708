//! Writes lines to standard output and standard error, without a panic when they are closed.

use std::fmt::Display;
use std::io::Write;

/// Prints a line of data. Returns false if the reader has closed the pipe.
pub fn print(line: impl Display) -> bool {
    writeln!(std::io::stdout(), "{line}").is_ok()
}

/// Prints a line to standard error. A closed stream must not end a deploy, so errors are ignored.
pub fn eprint(line: impl Display) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
}

pub fn term_can_draw() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}
