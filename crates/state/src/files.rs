//! Creates private folders, writes files durably, and treats a missing file as no error.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use fs_err::os::unix::fs::OpenOptionsExt;

/// Creates a folder and its parents, with access for the owner alone.
pub fn private_dir(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| {
        io::Error::new(error.kind(), format!("failed to create `{}`: {error}", path.display()))
    })
}

/// Writes a file and syncs it. Only its owner can read it until it is complete and gets `mode`.
pub fn write_synced(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut options = fs_err::OpenOptions::new();
    let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()
}

/// Syncs the `count` folders above `path`, so that the names in them survive a power cut.
pub fn sync_parents(path: &Path, count: usize) -> io::Result<()> {
    path.ancestors().skip(1).take(count).try_for_each(|dir| fs_err::File::open(dir)?.sync_all())
}

/// Opens a file that is only ever locked. One that exists can be locked on a read-only disk too.
pub fn open_lock(path: &Path) -> io::Result<std::fs::File> {
    let created = fs_err::OpenOptions::new().create(true).append(true).open(path);
    match created {
        Err(_) if path.is_file() => std::fs::File::open(path),
        other => other.map(fs_err::File::into_file),
    }
}

/// Removes a folder and its contents, if it exists.
pub fn remove_dir(path: &Path) -> io::Result<()> {
    if_exists(fs_err::remove_dir_all(path)).map(drop)
}

/// Turns "not found" into `None`.
pub fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
