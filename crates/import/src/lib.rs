//! Writes cutover's files from a Dockerfile, a Compose file, Kamal's or Kubernetes manifests.
//!
//! `input` reads another tool's files, `compose`, `kamal` and `kubernetes` translate them, and `output`
//! validates and writes ours. `direct` loads the same translation for a command, and writes nothing.
//! Nothing here runs a command of those files.

mod compose;
mod direct;
mod dockerfile;
mod import;
mod init;
mod input;
mod kamal;
mod kubernetes;
mod notes;
mod output;
mod request;
mod secret_detection;

pub use compose::{compose_files, is_compose_file};
pub use direct::{Translation, address_compose, lacks_hosts, load_compose, load_manifests};
pub use import::{import, import_partial};
pub use init::{Answers, ProjectInfo, init};
pub use kubernetes::{display_name, is_manifest};
pub use notes::{Note, NoteKind};
pub use output::{Files, WrittenFile};
pub use request::{Format, Import, Imported};

use cutover_spec::Problems;

use self::request::Use;

type Result<T, E = Problems> = std::result::Result<T, E>;
