//! Writes cutover's files from a Dockerfile, a Compose file, Kamal's or Kubernetes manifests.
//!
//! `source` reads another tool's files, `compose`, `kamal` and `manifests` translate them, and `target`
//! checks and writes ours. Nothing here runs a command of those files.

mod compose;
mod dockerfile;
mod import;
mod init;
mod kamal;
mod manifests;
mod notes;
mod secrecy;
mod source;
mod target;

pub use import::{Format, Import, Imported, import, import_in_part};
pub use init::{Answers, Findings, init};
pub use manifests::{is_manifest, load_manifests, shown_name};
pub use notes::{Note, NoteKind};
pub use target::{Files, Written};

use cutover_spec::Problems;

type Result<T, E = Problems> = std::result::Result<T, E>;
