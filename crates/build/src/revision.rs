//! Names a revision after the git checkout that it is made from, and compares it with the live one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use cutover_protocol::{Code, Failure};
use cutover_spec::{ArtifactSource, Host, Revision, RevisionSource, RuntimeKind, Service};
use tokio::process::Command;

use crate::engine::EngineKind;
use crate::ignore::IgnoreFiles;

/// Git prints no shorter hash unless it is told to.
const MIN_HASH: usize = 7;

/// What a deploy takes away from the live revision.
pub struct Replaced {
    /// How many of its commits the new one lacks. None where the checkout does not have its commit.
    pub commits: Option<u32>,
}

/// The revision that a deploy of the file gets, unless `--rev` names one.
pub async fn revision(service: &Service) -> Result<Revision, Failure> {
    if service.revision == RevisionSource::Content {
        return Ok(service.content_revision.clone());
    }
    match of_checkout(service).await {
        Ok(Some(revision)) => Ok(revision),
        // An accessory's revision is never shown, so it names no code.
        Err(failure) if !service.template.kind.is_accessory() => Err(failure),
        _ => Ok(service.content_revision.clone()),
    }
}

/// Whether edits leave the name as it is, so that a suffix is the usual way to tell them apart. That holds
/// for a hash of the file, which covers neither code nor secrets, and for a checkout with changes.
pub fn outlasts_edits(base: &Revision, service: &Service) -> bool {
    *base == service.content_revision || base.as_str().contains("-dirty")
}

/// None outside a checkout, and before its first commit.
async fn of_checkout(service: &Service) -> Result<Option<Revision>, Failure> {
    let Some(checkout) = Checkout::around(&service.folder) else { return Ok(None) };
    let mut is_dirty = checkout.has_edits().await?;
    let head = checkout.run(&["rev-parse", "--verify", "--quiet", "--short", "HEAD"]).await?;
    if !head.status.success() {
        return Ok(None);
    }
    let mut name = String::from_utf8_lossy(&head.stdout).trim().to_owned();
    is_dirty |= service.project_files.iter().any(|files| files.has_untracked);
    is_dirty = is_dirty || ships_uncommitted_files(service).await?;
    if is_dirty {
        name += "-dirty";
        // Hosts tell two builds or two sets of files apart. They cannot see that the code has changed
        // under a process that runs in the checkout itself, so there the name must.
        if runs_in_checkout(service) {
            let edits = checkout.ask(&["diff-index", "--patch", "--binary", "HEAD"]).await?;
            name += &format!("-{}", Revision::of_content(&edits));
        }
    }
    // With `core.abbrev` the hash may be whole, and leave no room for the mark.
    let excess = name.len().saturating_sub(Revision::MAX_REQUESTED);
    let hash_end = name.find('-').unwrap_or(name.len());
    name.drain(hash_end - excess..hash_end);
    Ok(Revision::requested(&name).ok())
}

fn runs_in_checkout(service: &Service) -> bool {
    service.template.runtime == RuntimeKind::Process
        && service.origin == ArtifactSource::Host
        && service.hosts.contains(&Host::Local)
}

/// Whether the build's context or `files`, which may be in another checkout, differs from its commit.
async fn ships_uncommitted_files(service: &Service) -> Result<bool, Failure> {
    let (folder, build) = match &service.origin {
        ArtifactSource::Build { build, .. } => (&build.context, Some(build)),
        ArtifactSource::Files(folder) => (folder, None),
        ArtifactSource::Host | ArtifactSource::Local => return Ok(false),
    };
    let Some(checkout) = Checkout::around(folder) else { return Ok(false) };
    let secrets = service.secret_paths.within(folder);
    let ignored = build.map(|build| IgnoreFiles::of(build, EngineKind::Docker { major: u32::MAX }));
    let is_shipped = |path: &Path| match (&ignored, build) {
        (_, Some(build)) if folder.join(path) == build.dockerfile => true,
        (Some(ignored), _) if ignored.ignores(path) => false,
        (Some(ignored), _) if ignored.lists(path) => true,
        _ => !secrets.contains(path),
    };
    let untracked = checkout.ask(&["ls-files", "--others", "--exclude-standard", "-z"]).await?;
    let names = untracked.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    let has_untracked = names.map(|name| Path::new(OsStr::from_bytes(name))).any(is_shipped);
    Ok(has_untracked || checkout.has_edits().await?)
}

/// None where the new revision has all commits of the live one, or where either names no commit.
pub async fn replaced(service: &Service, new: &Revision, live: &Revision) -> Option<Replaced> {
    let (new, live) = (hash_in(new)?, hash_in(live)?);
    if new == live || service.revision == RevisionSource::Content {
        return None;
    }
    let checkout = Checkout::around(&service.folder)?;
    let count = async |range: &str| {
        let count = checkout.ask(&["rev-list", "--count", range, "--"]).await.ok()?;
        String::from_utf8_lossy(&count).trim().parse::<u32>().ok()
    };
    if let Some(count) = count(&format!("{new}..{live}")).await {
        return (count > 0).then_some(Replaced { commits: Some(count) });
    }
    count(&format!("{new}..{new}")).await?;
    // A shallow clone, as in CI, lacks the earlier commits too.
    let is_shallow = checkout.ask(&["rev-parse", "--is-shallow-repository"]).await.ok()?;
    is_shallow.starts_with(b"false").then_some(Replaced { commits: None })
}

/// A revision without `-dirty` and any suffix, if that looks like a commit's hash.
fn hash_in(revision: &Revision) -> Option<&str> {
    let hash = revision.as_str().split('-').next()?;
    (hash.len() >= MIN_HASH && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(hash)
}

struct Checkout<'a> {
    /// Where git runs.
    folder: &'a Path,
    /// The folder that has `.git`.
    top: &'a Path,
}

impl<'a> Checkout<'a> {
    /// Git says "not a git repository" of a damaged one too, so the search is made here.
    fn around(folder: &'a Path) -> Option<Self> {
        if std::env::var_os("GIT_DIR").is_some() {
            return Some(Self { folder, top: folder });
        }
        let ceilings = std::env::var_os("GIT_CEILING_DIRECTORIES").unwrap_or_default();
        let ceilings: Vec<PathBuf> = std::env::split_paths(&ceilings).collect();
        let is_searched =
            |above: &&Path| *above == folder || !ceilings.iter().any(|dir| dir == above);
        let top =
            folder.ancestors().take_while(is_searched).find(|dir| dir.join(".git").exists())?;
        Some(Self { folder, top })
    }

    /// Whether any tracked file of the whole checkout differs from HEAD. A build before the deploy may
    /// have read any of them.
    async fn has_edits(&self) -> Result<bool, Failure> {
        Ok(!self.ask(&["status", "--porcelain", "--untracked-files=no"]).await?.is_empty())
    }

    async fn run(&self, arguments: &[&str]) -> Result<Output, Failure> {
        let mut git = Command::new("git");
        git.args(arguments).current_dir(self.folder).stdin(Stdio::null());
        // `git status` would otherwise write the index.
        git.env("GIT_OPTIONAL_LOCKS", "0").env("LC_ALL", "C");
        let output = git.output().await;
        output.map_err(|error| self.failure(&format!("git does not run ({error})"), "install git"))
    }

    async fn ask(&self, arguments: &[&str]) -> Result<Vec<u8>, Failure> {
        let output = self.run(arguments).await?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let output = String::from_utf8_lossy(&output.stderr);
        let fix = if output.contains("safe.directory") {
            let top = self.top.to_string_lossy();
            format!("run `git config --global --add safe.directory {}`", shell_words::quote(&top))
        } else {
            "repair it until `git status` works there".to_owned()
        };
        Err(self.failure("git fails", &fix).details(output.lines().take(1).map(str::to_owned)))
    }

    fn failure(&self, what: &str, fix: &str) -> Failure {
        let top = self.top.display();
        Failure::new(
            Code::Usage,
            format!("the revision is not known: {what} in the checkout {top}"),
        )
        .hint(format!("{fix}; or name the revision with `--rev`, or set `revision: content`"))
    }
}
