//! Gives a builder its context without the files that hold secrets.
//!
//! Builders have no common way to be told of more files to ignore, and the user's folder is not ours
//! to write in. So where a secret would enter, the builder gets a copy of the context in `TMPDIR`,
//! made of hard links where it can be.

use std::collections::BTreeSet;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cutover_protocol::{Code, Failure};
use cutover_spec::{Build, SecretPaths};

use crate::engine::EngineKind;
use crate::ignore::IgnoreFiles;
use crate::temp_folder::TempFolder;

pub struct Context {
    pub folder: PathBuf,
    pub dockerfile: PathBuf,
    /// Relative to the folder.
    left_out: BTreeSet<PathBuf>,
    _copy: Option<FilteredCopy>,
}

struct FilteredCopy {
    temporary: TempFolder,
    /// Each after its parent, with the metadata of its original.
    folders: Vec<(PathBuf, Metadata)>,
}

impl Context {
    pub fn without(
        secrets: &SecretPaths,
        build: &Build,
        kind: EngineKind,
    ) -> Result<Self, Failure> {
        let ignored = IgnoreFiles::of(build, kind);
        let mut left_out = secrets.within(&build.context);
        if is_in_history(&build.context, &left_out) {
            left_out.insert(".git".into());
        }
        left_out.retain(|path| !ignored.ignores(path) && !ignored.lists(path));
        if left_out.is_empty() {
            let (folder, dockerfile) = (build.context.clone(), build.dockerfile.clone());
            return Ok(Self { folder, dockerfile, left_out, _copy: None });
        }
        let copy = FilteredCopy::of(build, &ignored, &left_out).map_err(|error| {
            let message =
                format!("could not copy the build's context without its secrets: {error}");
            Failure::new(Code::BuildFailed, message).hint(format!(
                "add {} to .dockerignore, so that no copy is needed",
                listed(&left_out)
            ))
        })?;
        let folder = copy.root();
        let dockerfile = match build.dockerfile.strip_prefix(&build.context) {
            Ok(inside) => folder.join(inside),
            Err(_) => build.dockerfile.clone(),
        };
        Ok(Self { folder, dockerfile, left_out, _copy: Some(copy) })
    }

    /// Tells the user what the Dockerfile will not find.
    pub fn note(&self) -> Option<String> {
        if self.left_out.is_empty() {
            return None;
        }
        Some(format!(
            "secrets are left out of the context: {}; a line `!PATH` in .dockerignore lets one in",
            listed(&self.left_out)
        ))
    }
}

/// Whether the context is a checkout in which one of these files was ever committed.
fn is_in_history(context: &Path, paths: &BTreeSet<PathBuf>) -> bool {
    if paths.is_empty() || !context.join(".git").is_dir() {
        return false;
    }
    let mut git = Command::new("git");
    git.args(["--literal-pathspecs", "rev-list", "--all", "--max-count=1", "--"]).args(paths);
    let output = git.current_dir(context).stdin(Stdio::null()).output();
    // Where git cannot tell, it may have been.
    output.map_or(true, |output| !output.status.success() || !output.stdout.is_empty())
}

fn listed(paths: &BTreeSet<PathBuf>) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
}

impl FilteredCopy {
    fn of(build: &Build, ignored: &IgnoreFiles, left_out: &BTreeSet<PathBuf>) -> io::Result<Self> {
        let temporary = TempFolder::new()?;
        // `TMPDIR` may be inside the context.
        let own = temporary.path().canonicalize()?;
        let mut copy = Self { temporary, folders: Vec::new() };
        let root = copy.root();

        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            fs_err::create_dir(root.join(&folder))?;
            copy.folders.push((root.join(&folder), fs_err::metadata(build.context.join(&folder))?));
            for entry in fs_err::read_dir(build.context.join(&folder))? {
                let entry = entry?;
                let (name, kind) = (folder.join(entry.file_name()), entry.file_type()?);
                if kind.is_dir() {
                    if !ignored.ignores_all_in(&name)
                        && !left_out.contains(&name)
                        && entry.path() != own
                    {
                        pending.push(name);
                    }
                } else if left_out.contains(&name) || ignored.ignores(&name) {
                    continue;
                } else if kind.is_symlink() {
                    fs_err::os::unix::fs::symlink(
                        fs_err::read_link(entry.path())?,
                        root.join(name),
                    )?;
                } else if kind.is_file() {
                    link_or_copy(&entry.path(), &root.join(name))?;
                }
            }
        }
        // The builder reads these even if they are ignored, or are links that lead out of the context.
        for path in ignored.paths.iter().chain([&build.dockerfile]) {
            if let Ok(name) = path.strip_prefix(&build.context) {
                let target = root.join(name);
                fs_err::create_dir_all(target.parent().unwrap_or(&root))?;
                fs_err::remove_file(&target).ok();
                link_or_copy(&path.canonicalize()?, &target)?;
            }
        }
        for (folder, original) in copy.folders.iter().rev() {
            File::open(folder)?.set_modified(original.modified()?)?;
            fs_err::set_permissions(folder, original.permissions())?;
        }
        Ok(copy)
    }

    /// BuildKit knows a context by its folder's name, and sends only what has changed in it.
    fn root(&self) -> PathBuf {
        self.temporary.path().join("context")
    }
}

impl Drop for FilteredCopy {
    /// A read-only folder could not be emptied.
    fn drop(&mut self) {
        for (folder, _) in &self.folders {
            fs_err::set_permissions(folder, Permissions::from_mode(0o700)).ok();
        }
    }
}

fn link_or_copy(original: &Path, target: &Path) -> io::Result<()> {
    if fs_err::hard_link(original, target).is_err() {
        fs_err::copy(original, target)?;
        File::open(target)?.set_modified(fs_err::metadata(original)?.modified()?)?;
    }
    Ok(())
}
