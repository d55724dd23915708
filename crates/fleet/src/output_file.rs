//! Writes a file that appears only once it is whole, and leaves no part of it however this process ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use cutover_backend::Cleanup;
use rustix::fs::{AtFlags, CWD, linkat};
use tempfile::{Builder, TempPath};

const PREFIX: &str = ".cutover-backup-";

pub struct OutputFile {
    file: File,
    folder: PathBuf,
    /// Only where the file system has no unnamed files.
    hidden_name: Option<(TempPath, Cleanup)>,
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[cfg(target_os = "linux")]
fn unnamed_file(folder: &Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags, open};
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(open(folder, flags, Mode::RUSR | Mode::WUSR).ok()?);
    // Without /proc it could never get a name.
    descriptor_path(&file).exists().then_some(file)
}

#[cfg(not(target_os = "linux"))]
fn unnamed_file(_: &Path) -> Option<File> {
    None
}

impl OutputFile {
    pub fn create_in(folder: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        if let Some(file) = unnamed_file(&folder) {
            return Ok(Self { file, folder, hidden_name: None });
        }
        let (file, name) = Builder::new().prefix(PREFIX).tempfile_in(&folder)?.into_parts();
        let cleanup = Cleanup::remove(&name);
        Ok(Self { file, folder, hidden_name: Some((name, cleanup)) })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    /// `path` must be in its folder.
    pub fn persist(self, path: &Path, may_replace: bool) -> io::Result<()> {
        self.file.sync_all()?;
        let source = descriptor_path(&self.file);
        let link = |target: &Path| {
            linkat(CWD, &source, CWD, target, AtFlags::SYMLINK_FOLLOW).map_err(io::Error::from)
        };
        let (name, _cleanup) = match self.hidden_name {
            Some(hidden) => hidden,
            None if !may_replace => return link(path),
            // A link cannot replace a file, but a rename can.
            None => {
                let name =
                    Builder::new().prefix(PREFIX).make_in(&self.folder, link)?.into_temp_path();
                let cleanup = Cleanup::remove(&name);
                (name, cleanup)
            }
        };
        let persisted = if may_replace { name.persist(path) } else { name.persist_noclobber(path) };
        persisted.map_err(io::Error::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_file_is_left_and_it_replaces_another_only_where_it_may() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("dump");
        let written = |text: &str| {
            let mut file = OutputFile::create_in(folder.path()).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file
        };
        for (text, may_replace, kept) in [("a", false, "a"), ("b", false, "a"), ("c", true, "c")] {
            assert_eq!(written(text).persist(&path, may_replace).is_ok(), text == kept);
            assert_eq!(std::fs::read_to_string(&path).unwrap(), kept);
        }
        drop(written("a part"));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
