//! A private temporary folder that goes however this process ends.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cutover_backend::Cleanup;
use tempfile::TempDir;

pub struct TempFolder {
    folder: TempDir,
    _cleanup: Cleanup,
}

impl TempFolder {
    pub fn new() -> io::Result<Self> {
        let folder =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
        Ok(Self { _cleanup: Cleanup::remove(folder.path()), folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
