//! Lists the files of a mounted folder that belong to the project, and notices those that may be data.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::git::Unignored;

/// The listing is held in memory, on a host too.
const MAX_ENTRIES: usize = 200_000;
/// More than this of files that git does not track is more likely data than source.
const MAX_UNTRACKED_BYTES: u64 = 100 << 20;
/// Git takes a file for binary if this much of its start has a NUL.
const SAMPLE: u64 = 8000;
/// How the binary files of a project begin: pictures, fonts, documents, programs and libraries.
#[rustfmt::skip]
const ASSET_SIGNATURES: [&[u8]; 13] = [
    b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"\0\0\x01\0\x01\0", b"wOFF", b"wOF2", b"OTTO",
    b"\0\x01\0\0\0", b"%PDF", b"\x7fELF", b"\0asm", b"PK\x03\x04",
];

#[derive(Default)]
pub(super) struct Folder {
    /// Relative to it, each after its folder.
    pub entries: Vec<PathBuf>,
    /// One of them is a link, or a file that is not empty.
    pub has_content: bool,
    /// It has more, which git ignores or which holds secrets.
    pub has_unsent: bool,
    pub has_untracked: bool,
    /// An entry that git does not track, and why a running app may have written it.
    pub doubt: Option<(PathBuf, &'static str)>,
}

pub(super) struct Search<'a> {
    pub project: &'a Path,
    /// Whether git has no say.
    pub takes_all: bool,
    pub is_secret: &'a dyn Fn(&Path) -> bool,
    /// Whether a folder is a volume of its own.
    pub is_separate: &'a dyn Fn(&Path) -> bool,
}

/// Whether a file is binary, and of no kind that projects bring along.
pub(super) fn is_like_data(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SAMPLE).read_to_end(&mut start));
    let is_asset = ASSET_SIGNATURES.iter().any(|signature| start.starts_with(signature));
    read.is_err() || (start.contains(&0) && !is_asset)
}

fn ending(path: &Path) -> Option<OsString> {
    path.extension().map(ToOwned::to_owned)
}

/// Whether it lies where a project keeps files of any kind: at its top, or in a tool's hidden folder
/// there. `name` is relative to the project.
fn is_at_top(name: &Path) -> bool {
    name.components().count() == 1 || name.to_string_lossy().starts_with('.')
}

struct Walk<'a> {
    search: &'a Search<'a>,
    root: &'a Path,
    owner: u32,
    untracked_bytes: u64,
    folders: Vec<PathBuf>,
    tracked_endings: BTreeSet<Option<OsString>>,
    /// The files with content that a checkout with commits does not track.
    uncommitted: Vec<PathBuf>,
    found: Folder,
}

impl Search<'_> {
    /// `root` is canonical. Where it has nothing but empty files, as git needs them to keep a folder,
    /// only its folders are listed: a database refuses to start in one that has a file.
    pub fn list(&self, root: &Path) -> io::Result<Folder> {
        let rules = if self.takes_all { None } else { Unignored::above(root, self.project)? };
        let owner = self.project.metadata()?.uid();
        let (untracked_bytes, folders, found) = Default::default();
        let mut walk = Walk {
            search: self,
            root,
            owner,
            untracked_bytes,
            folders,
            tracked_endings: BTreeSet::new(),
            uncommitted: Vec::new(),
            found,
        };
        walk.read(root, rules.as_ref())?;
        let project = self.project.canonicalize()?;
        // A new source file has tracked ones of its kind around it, and what an app writes has none.
        let is_usual = |name: &PathBuf| {
            walk.tracked_endings.contains(&ending(name)) || (root == project && is_at_top(name))
        };
        if let Some(name) = walk.uncommitted.iter().find(|name| !is_usual(name)) {
            walk.found
                .doubt
                .get_or_insert((name.clone(), "is unlike the files that it tracks there"));
        }
        let entries = if walk.found.has_content { walk.found.entries } else { walk.folders };
        Ok(Folder { entries, ..walk.found })
    }
}

impl Walk<'_> {
    fn read(&mut self, folder: &Path, rules: Option<&Unignored>) -> io::Result<()> {
        let is_decided = self.search.takes_all || (folder == self.root && rules.is_some());
        let own_rules =
            if is_decided { None } else { Unignored::starting_at(folder, rules.is_some())? };
        let rules = own_rules.as_ref().or(rules);
        let named = |error: io::Error| io::Error::other(format!("{}: {error}", folder.display()));
        let entries = folder.read_dir().map_err(named)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            if path.ends_with(".git")
                || path.ends_with(".gitignore")
                || (self.search.is_separate)(&path)
            {
                continue;
            }
            if (self.search.is_secret)(&path) || rules.is_some_and(|rules| !rules.has(&path)) {
                self.found.has_unsent = true;
                continue;
            }
            if self.found.entries.len() == MAX_ENTRIES {
                return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} entries")));
            }
            let metadata = path.symlink_metadata()?;
            let name = path.strip_prefix(self.root).unwrap_or(&path).to_owned();
            if metadata.is_dir() {
                self.folders.push(name.clone());
                self.found.entries.push(name);
                self.read(&path, rules)?;
            } else if metadata.is_file() || metadata.is_symlink() {
                if rules.is_some_and(|rules| rules.tracks(&path)) {
                    self.tracked_endings.extend((metadata.len() > 0).then(|| ending(&path)));
                } else {
                    self.found.has_untracked = true;
                    if metadata.len() > 0 && rules.is_some_and(|rules| rules.has_commits) {
                        self.uncommitted.push(name.clone());
                    }
                    if self.found.doubt.is_none() {
                        self.found.doubt =
                            self.doubt(&path, &metadata).map(|why| (name.clone(), why));
                    }
                }
                self.found.has_content |= metadata.len() > 0;
                self.found.entries.push(name);
            }
        }
        Ok(())
    }

    fn doubt(&mut self, path: &Path, metadata: &Metadata) -> Option<&'static str> {
        self.untracked_bytes += metadata.len();
        if metadata.uid() != self.owner {
            Some("belongs to another user than the project")
        } else if metadata.is_file() && is_like_data(path) {
            Some("is binary")
        } else {
            (self.untracked_bytes > MAX_UNTRACKED_BYTES).then_some("makes it larger than 100 MB")
        }
    }
}
