//! Inspects, creates and chowns paths of the host.
//!
//! The agent's container cannot see them, so this runs in a short-lived one that mounts the root.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Contents;

/// An empty folder in a new volume, which [`chown`] removes.
pub(crate) const PLACEHOLDER: &str = ".cutover-new";

/// A folder that has only these is empty: a new file system has the first, and a restore that broke
/// off leaves the second.
pub(crate) const NOT_DATA: [&str; 2] = ["lost+found", cutover_archive::STAGING];

/// Prints the [`Contents`] of each path as a JSON list.
pub fn inspect(root: &Path, paths: &[PathBuf]) -> io::Result<()> {
    // An absolute link must lead where it does on the host.
    std::os::unix::fs::chroot(root)?;
    let found: Vec<_> = paths.iter().map(|path| contents(path)).collect();
    let mut output = io::stdout().lock();
    serde_json::to_writer(&mut output, &found)?;
    output.flush()
}

/// Changes the owner of those folders that belong to root.
pub fn chown(user: u32, group: Option<u32>, folders: &[PathBuf]) -> io::Result<()> {
    for folder in folders {
        std::fs::remove_dir(folder.join(PLACEHOLDER)).ok();
        if fs_err::metadata(folder)?.uid() == 0 {
            fs_err::os::unix::fs::chown(folder, Some(user), group)?;
        }
    }
    Ok(())
}

/// Creates the folders of `subpath` that are missing below `root`, for this user. It refuses a link,
/// which a container could have made to lead anywhere on the host.
pub fn create_subpath(
    user: Option<u32>,
    group: Option<u32>,
    root: &Path,
    subpath: &Path,
) -> io::Result<()> {
    let mut path = root.to_owned();
    for part in subpath {
        path.push(part);
        match fs_err::create_dir(&path) {
            Ok(()) => std::os::unix::fs::lchown(&path, user, group)?,
            Err(error)
                if error.kind() != ErrorKind::AlreadyExists && path.symlink_metadata().is_err() =>
            {
                return Err(error);
            }
            Err(_) if path.is_symlink() => {
                return Err(io::Error::other(format!(
                    "the subpath {} is behind a link in its volume",
                    subpath.display()
                )));
            }
            Err(_) => {}
        }
    }
    Ok(())
}

/// The creation time in nanoseconds. With musl, the standard library does not provide it.
#[cfg(target_os = "linux")]
fn time_of_birth(path: &Path) -> Option<u64> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    let found = statx(CWD, path, AtFlags::empty(), StatxFlags::BTIME).ok()?;
    let seconds = u64::try_from(found.stx_btime.tv_sec).ok()?;
    let is_known = StatxFlags::from_bits_truncate(found.stx_mask).contains(StatxFlags::BTIME);
    is_known
        .then(|| seconds.wrapping_mul(1_000_000_000).wrapping_add(found.stx_btime.tv_nsec.into()))
}

/// Hosts run Linux, but the same binary is the CLI elsewhere.
#[cfg(not(target_os = "linux"))]
fn time_of_birth(_: &Path) -> Option<u64> {
    None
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
    let id = time_of_birth(path).unwrap_or(metadata.ino());
    for entry in path.read_dir()? {
        let name = entry?.file_name();
        if NOT_DATA.iter().all(|ignored| name != *ignored) {
            return Ok(Contents::Folder { id, is_empty: false });
        }
    }
    Ok(Contents::Folder { id, is_empty: true })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subpath_is_created_but_never_through_a_link() {
        let root = tempfile::tempdir().unwrap();
        let create = |subpath| create_subpath(None, None, root.path(), Path::new(subpath));
        create("a/b").unwrap();
        create("a/b").unwrap();
        assert!(root.path().join("a/b").is_dir());
        std::os::unix::fs::symlink("a", root.path().join("link")).unwrap();
        assert!(create("link").is_err() && create("link/c").is_err());
        assert!(!root.path().join("a/c").exists());
    }
}
