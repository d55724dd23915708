//! Asks git which files of a folder it tracks, and which others it does not ignore.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

/// The files that git does not ignore.
pub(super) struct Unignored {
    /// By their absolute paths, each with whether it is tracked.
    files: BTreeMap<PathBuf, bool>,
    /// Only then does it mean anything that a file is not tracked.
    pub has_commits: bool,
}

fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    // A checkout's own settings could otherwise name a program to run.
    git.args(["-c", "core.fsmonitor=false"]).current_dir(folder).stdin(Stdio::null());
    git
}

fn run(command: &mut Command) -> io::Result<Vec<u8>> {
    let failed =
        |why: &str| io::Error::other(format!("git, which says what is ignored, fails: {why}"));
    let Output { status, stdout, stderr } =
        command.output().map_err(|error| failed(&error.to_string()))?;
    if !status.success() {
        return Err(failed(String::from_utf8_lossy(&stderr).lines().next().unwrap_or_default()));
    }
    Ok(stdout)
}

/// Whether the checkout around `folder` tracks this file in it.
pub(super) fn tracks_file(folder: &Path, name: &str) -> bool {
    let arguments = ["--literal-pathspecs", "ls-files", "--error-unmatch", "--", name];
    run(git(folder).args(arguments)).is_ok()
}

impl Unignored {
    /// None where neither a checkout nor a `.gitignore` above `folder` has a say.
    pub fn above(folder: &Path, project: &Path) -> io::Result<Option<Self>> {
        if let Some(top) = folder.ancestors().find(|above| above.join(".git").exists()) {
            // A checkout that ignores the whole project, as one of dotfiles does, is not the project's.
            let ignores_project = project != top
                && project.starts_with(top)
                && run(git(project).args(["check-ignore", "-q", "."])).is_ok();
            if !ignores_project {
                return Self::of_checkout(folder).map(Some);
            }
        }
        let within = folder.ancestors().take_while(|above| above.starts_with(project));
        let top = within.filter(|above| above.join(".gitignore").is_file()).last();
        top.map(|top| Self::without_checkout(folder, top)).transpose()
    }

    /// For a folder that is a checkout of its own, or has the first `.gitignore` on the way.
    pub fn starting_at(folder: &Path, has_rules: bool) -> io::Result<Option<Self>> {
        if folder.join(".git").exists() {
            Self::of_checkout(folder).map(Some)
        } else if !has_rules && folder.join(".gitignore").is_file() {
            Self::without_checkout(folder, folder).map(Some)
        } else {
            Ok(None)
        }
    }

    fn of_checkout(folder: &Path) -> io::Result<Self> {
        let has_commits = run(git(folder).args(["rev-parse", "-q", "--verify", "HEAD"])).is_ok();
        Ok(Self { has_commits, ..Self::ask(git(folder), folder)? })
    }

    /// Git reads `.gitignore` only for a repository, so it is given an empty one.
    fn without_checkout(folder: &Path, top: &Path) -> io::Result<Self> {
        let repository = tempfile::tempdir()?;
        run(git(repository.path()).env_remove("GIT_DIR").args(["init", "-q", "--bare"]))?;
        let mut git = git(folder);
        git.arg("--git-dir").arg(repository.path()).arg("--work-tree").arg(top);
        Self::ask(git, folder)
    }

    fn ask(mut git: Command, folder: &Path) -> io::Result<Self> {
        let output =
            run(git.args(["ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"]))?;
        // Each entry is a letter, a space and a path. The letter `?` is for an untracked one.
        let entries = output.split(|byte| *byte == 0).filter_map(|entry| entry.split_at_checked(2));
        let file = |(tag, path): (&[u8], _)| (folder.join(OsStr::from_bytes(path)), tag[0] != b'?');
        Ok(Self { files: entries.map(file).collect(), has_commits: false })
    }

    /// Whether it is a file that is not ignored, or a folder that holds one.
    pub fn has(&self, path: &Path) -> bool {
        self.files.range(path.to_owned()..).next().is_some_and(|(next, _)| next.starts_with(path))
    }

    pub fn tracks(&self, path: &Path) -> bool {
        self.files.get(path) == Some(&true)
    }
}
