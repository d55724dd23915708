//! Decides what each relative mount becomes, which takes the whole group.
//!
//! A path that any member writes to is one volume for all who mount it, with the project's files placed
//! in it. One that is only read is a copy that belongs to the revision.

mod folder;
mod git;
mod kubernetes;
mod mounts;
mod names;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::layers::Layered;
use super::secret_search;
use super::service::{self, volumes};
use crate::problem::Report;
use crate::yaml::{Field, Node};
use crate::{Mount, Purpose};

/// What all members say of one path.
#[derive(Debug, Clone, Copy, Default)]
struct Usage {
    is_written: bool,
    /// Where one member says `send: false`, that holds for all.
    send: Option<bool>,
    /// It was written with `~/`, so it is no part of the project.
    is_home: bool,
}

/// The relative mounts of a group, or of a service that has none.
#[derive(Default)]
pub(crate) struct Project {
    folder: PathBuf,
    /// By absolute path.
    paths: BTreeMap<PathBuf, Usage>,
    secrets: BTreeSet<PathBuf>,
}

/// The absolute path of a relative mount, as it was read from `item`.
fn locate(item: &Field, mount: &Mount) -> Option<PathBuf> {
    let written = &mount.project.as_ref()?.path;
    Some(names::clean(&item.child("name").as_ref().unwrap_or(item).resolve(written)?))
}

impl Project {
    /// `root` is the file of the group, or of the only member.
    pub fn new<'a>(
        root: &Node,
        members: impl IntoIterator<Item = &'a Layered>,
        purpose: Purpose,
    ) -> Self {
        let (report, mut paths) = (Report::default(), BTreeMap::<_, Usage>::new());
        for member in members {
            for (_, item, mount) in volumes::all(&service::reader(&report).root(&member.root)) {
                let Some(path) = locate(&item, &mount) else { continue };
                let usage = paths.entry(path).or_default();
                let send = item.child("send").and_then(|field| field.as_boolean());
                usage.is_written |= !mount.read_only;
                usage.is_home |= mount.source.name().starts_with('~');
                usage.send = usage.send.into_iter().chain(send).min();
            }
        }
        let is_read = purpose.is_release() && !paths.is_empty();
        let secrets = if is_read { secret_search::find(root) } else { BTreeSet::new() };
        Self { folder: names::clean(&root.place.source.folder), paths, secrets }
    }

    fn usage(&self, path: &Path) -> Usage {
        self.paths.get(path).copied().unwrap_or_default()
    }

    fn name(&self, path: &Path) -> String {
        match std::env::home_dir().filter(|_| self.usage(path).is_home) {
            Some(home) => names::relative(path, &names::clean(&home), "~"),
            None => names::relative(path, &self.folder, "."),
        }
    }

    /// The folders that a member writes to, in the same tree as `path`.
    fn written_folders(&self, path: &Path) -> impl Iterator<Item = &Path> {
        let is_home = self.usage(path).is_home;
        let written = self
            .paths
            .iter()
            .filter(move |(_, usage)| usage.is_written && usage.is_home == is_home);
        written.map(|(folder, _)| folder.as_path()).filter(|folder| !folder.is_file())
    }
}
