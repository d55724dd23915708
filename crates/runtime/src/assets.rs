//! Copies a revision's static files to the folder from which the proxy serves them.
//!
//! A copy holds only plain files and folders, so no path in it can lead out of it. It is named by a
//! hash of all in it, and gets that name only when it is whole.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use cutover_archive::sync_file_system;
use cutover_protocol::{Code, Failure};
use fs_err as fs;

const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 2 << 30;
const DIGEST_LENGTH: usize = 24;

/// Which files to copy, and where.
#[derive(Debug, Clone)]
pub struct AssetCopy {
    /// `proxy.assets.from`
    pub from: String,
    /// The folder of all the service's copies.
    pub store: PathBuf,
}

impl AssetCopy {
    pub(crate) fn unavailable(&self, why: &str) -> Failure {
        Failure::new(Code::AssetsUnavailable, format!("the assets' folder {} {why}", self.from))
            .hint("set `proxy.assets.from` to the folder that holds the built static files")
    }

    /// Copies from an archive in which `from` is `depth` folders deep. Returns the copy's name.
    pub(crate) fn copy_archive(&self, archive: impl Read, depth: usize) -> Result<String, Failure> {
        let mut copy = PendingCopy::begin(self)?;
        let is_top = |part: &Component| matches!(part, Component::CurDir | Component::RootDir);
        let below_top =
            |path: &Path| path.components().skip(depth).skip_while(is_top).collect::<PathBuf>();
        for entry in tar::Archive::new(archive).entries()? {
            let entry = entry?;
            let (name, kind) = (below_top(&entry.path()?), entry.header().entry_type());
            if kind.is_file() {
                copy.add(&name, entry)?;
            } else if kind.is_hard_link()
                && let Some(target) = entry.link_name()?
            {
                let target = below_top(&target);
                if is_public(&target) && copy.folder.join(&target).is_file() {
                    copy.add(&name, fs::File::open(copy.folder.join(target))?)?;
                }
            }
        }
        copy.finish()
    }

    /// Copies from a folder of the host. Returns the copy's name.
    pub(crate) fn copy_folder(&self, root: &Path) -> Result<String, Failure> {
        if !root.is_dir() {
            return Err(self.unavailable(&format!("is not on the host, at {}", root.display())));
        }
        let mut copy = PendingCopy::begin(self)?;
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder))? {
                let entry = entry?;
                let (name, kind) = (folder.join(entry.file_name()), entry.file_type()?);
                if kind.is_dir() && is_public(&name) {
                    folders.push(name);
                } else if kind.is_file() && is_public(&name) {
                    copy.add(&name, fs::File::open(entry.path())?)?;
                }
            }
        }
        copy.finish()
    }
}

/// Hidden files, such as `.env` and `.git`, are seldom meant for the public.
fn is_public(name: &Path) -> bool {
    let is_plain = |part| match part {
        Component::Normal(part) => !part.as_encoded_bytes().starts_with(b"."),
        _ => false,
    };
    !name.as_os_str().is_empty() && name.components().all(is_plain)
}

/// A copy that is under way. It removes itself unless it is finished.
struct PendingCopy<'a> {
    request: &'a AssetCopy,
    folder: PathBuf,
    /// The hash of each file's name and content.
    hashes: Vec<[u8; 32]>,
    bytes: u64,
}

impl<'a> PendingCopy<'a> {
    fn begin(request: &'a AssetCopy) -> io::Result<Self> {
        let folder = request.store.join(format!("draft-{:x}", fastrand::u64(..)));
        cutover_state::private_dir(&folder)?;
        Ok(Self { request, folder, hashes: Vec::new(), bytes: 0 })
    }

    fn add(&mut self, name: &Path, content: impl Read) -> Result<(), Failure> {
        if !is_public(name) {
            return Ok(());
        }
        let path = self.folder.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let room = MAX_BYTES + 1 - self.bytes;
        self.bytes += io::copy(&mut content.take(room), &mut fs::File::create(&path)?)?;
        if self.bytes > MAX_BYTES || self.hashes.len() == MAX_FILES {
            return Err(self.request.unavailable("holds more than 2 GiB or 100,000 files"));
        }
        let mut hasher = blake3::Hasher::new();
        hasher.update(name.as_os_str().as_encoded_bytes()).update(b"\0");
        self.hashes.push(hasher.update_reader(fs::File::open(&path)?)?.finalize().into());
        Ok(())
    }

    fn finish(mut self) -> Result<String, Failure> {
        if self.hashes.is_empty() {
            return Err(self
                .request
                .unavailable("holds no file that is neither a link nor hidden"));
        }
        // The same files get the same name on every host, in whatever order they came.
        self.hashes.sort_unstable();
        let mut digest = blake3::hash(self.hashes.as_flattened()).to_string();
        digest.truncate(DIGEST_LENGTH);
        let place = self.request.store.join(&digest);
        if !place.exists() {
            sync_file_system(&self.folder)?;
            fs::rename(&self.folder, place)?;
            fs::File::open(&self.request.store)?.sync_all()?;
        }
        Ok(digest)
    }
}

impl Drop for PendingCopy<'_> {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

/// Runs a copy off the agent's threads.
pub(crate) async fn off_thread<T: Send + 'static>(
    copy: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(copy).await.map_err(io::Error::from)?
}

#[cfg(test)]
mod tests {
    use tar::EntryType;

    use super::*;

    #[test]
    fn only_plain_files_below_the_top_are_taken_from_an_archive() {
        let mut archive = tar::Builder::new(Vec::new());
        for (name, kind, link) in [
            ("./a.js", EntryType::Regular, ""),
            ("./twin.js", EntryType::Link, "./a.js"),
            ("./.env", EntryType::Regular, ""),
            ("./../up.js", EntryType::Regular, ""),
            ("./soft", EntryType::Symlink, "../.."),
            ("./hard", EntryType::Link, "./../../outside"),
        ] {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(kind);
            header.set_size(0);
            header.set_cksum();
            archive.append(&header, io::empty()).unwrap();
        }
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("outside"), "private").unwrap();
        let request = AssetCopy { from: "/public".to_owned(), store: root.path().join("store") };
        let digest = request.copy_archive(&archive.into_inner().unwrap()[..], 1).unwrap();

        let names = |folder: &Path| {
            let mut names: Vec<_> =
                fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name()).collect();
            names.sort();
            names
        };
        assert_eq!(names(&request.store), [digest.as_str()]);
        assert_eq!(names(&request.store.join(digest)), ["a.js", "twin.js"]);
    }
}
