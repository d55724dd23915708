//! Looks at paths of the host. The agent's container cannot see them, so this runs in a short-lived
//! one that has the host's root mounted.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::Contents;

/// A folder that has only these is empty: a new file system has the first, and a restore that broke
/// off leaves the second.
const NOT_DATA: [&str; 2] = ["lost+found", cutover_archive::STAGING];

/// Prints the [`Contents`] of each path as a JSON list.
pub fn inspect(root: &Path, paths: &[PathBuf]) -> io::Result<()> {
    // An absolute link must lead where it does on the host.
    std::os::unix::fs::chroot(root)?;
    let found: Vec<_> = paths.iter().map(|path| contents(path)).collect();
    let mut output = io::stdout().lock();
    serde_json::to_writer(&mut output, &found)?;
    output.flush()
}

/// Gives folders to a user.
pub fn chown(user: u32, group: Option<u32>, folders: &[PathBuf]) -> io::Result<()> {
    folders.iter().try_for_each(|folder| fs_err::os::unix::fs::chown(folder, Some(user), group))
}

fn contents(path: &Path) -> Contents {
    match try_contents(path) {
        Ok(contents) => contents,
        Err(error) if error.kind() == ErrorKind::NotFound => Contents::Missing,
        Err(_) => Contents::Unknown,
    }
}

fn try_contents(path: &Path) -> io::Result<Contents> {
    let metadata = path.metadata()?;
    if metadata.is_file() {
        return Ok(Contents::File);
    }
    if !metadata.is_dir() {
        return Ok(Contents::Special);
    }
    // A new folder often gets the inode of one that was just removed, so the time of birth comes first.
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let id = born.map_or(metadata.ino(), |age| age.as_nanos() as u64);
    for entry in path.read_dir()? {
        let name = entry?.file_name();
        if NOT_DATA.iter().all(|ignored| name != *ignored) {
            return Ok(Contents::Folder { id, is_empty: false });
        }
    }
    Ok(Contents::Folder { id, is_empty: true })
}
