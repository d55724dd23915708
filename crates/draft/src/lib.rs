//! Writes cutover's files from a Dockerfile, a Compose file or Kamal's.
//!
//! `source` reads another tool's files, `compose` and `kamal` translate them, and `target` checks and
//! writes ours. Nothing here runs a command of those files.

mod compose;
mod dockerfile;
mod import;
mod init;
mod kamal;
mod notes;
mod secrecy;
mod source;
mod target;

pub use import::{Format, Import, Imported, import};
pub use init::{Answers, Findings, init};
pub use notes::{Note, NoteKind};
pub use target::{Files, Written};

use cutover_spec::Problems;

type Result<T, E = Problems> = std::result::Result<T, E>;
