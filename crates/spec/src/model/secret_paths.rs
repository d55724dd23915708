//! Lists the files on the operator's machine that hold secrets, which builds and `files` leave out.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Absolute, with every link among their folders resolved. Empty unless something is built or shipped.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SecretPaths {
    pub(crate) found: BTreeSet<PathBuf>,
    /// Those that `files` names, which are shipped all the same.
    pub(crate) listed: BTreeSet<PathBuf>,
}

impl SecretPaths {
    /// Where `cutover import` lists the files that it has copied secrets from. Each line is a path
    /// from the folder that holds `deploy`.
    pub const LIST: &str = "deploy/secret-files.txt";

    /// Those inside a canonical folder, relative to it.
    pub fn within(&self, folder: &Path) -> BTreeSet<PathBuf> {
        let paths = self.found.difference(&self.listed);
        paths.filter_map(|path| path.strip_prefix(folder).ok()).map(Path::to_owned).collect()
    }
}
