//! Volumes to test with, and a way to compare them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;

#[derive(Debug, PartialEq)]
pub struct Seen {
    mode: u32,
    owner: (u32, u32),
    mtime: Option<(i64, i64)>,
    device: u64,
    content: blake3::Hash,
    /// The same for all names of one file.
    first_name: PathBuf,
}

pub type Snapshot = BTreeMap<PathBuf, Seen>;

/// Everything under `root`, hidden folders too, but for the mtimes of the volumes' own roots.
pub fn snapshot(root: &Path) -> Snapshot {
    let list = |folder: &Path| crate::volume::children(folder).unwrap();
    let mut first_names = BTreeMap::new();
    let mut seen = Snapshot::new();
    let mut pending = list(root);
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(root).unwrap().to_owned();
        let metadata = path.symlink_metadata().unwrap();
        let mut content = Vec::new();
        if metadata.is_dir() {
            pending.extend(list(&path));
        } else if metadata.is_file() {
            content = fs::read(&path).unwrap();
        } else if metadata.is_symlink() {
            content = path.read_link().unwrap().as_os_str().as_bytes().to_vec();
        }
        let entry = Seen {
            mode: metadata.mode(),
            owner: (metadata.uid(), metadata.gid()),
            mtime: (path.parent() != Some(root)).then(|| (metadata.mtime(), metadata.mtime_nsec())),
            device: metadata.rdev(),
            content: blake3::hash(&content),
            first_name: first_names.entry(metadata.ino()).or_insert(name.clone()).clone(),
        };
        seen.insert(name, entry);
    }
    seen
}

pub fn volumes(names: &[&str]) -> TempDir {
    let root = TempDir::new().unwrap();
    for name in names {
        fs::create_dir(root.path().join(name)).unwrap();
    }
    root
}

pub fn packed(root: &Path) -> Vec<u8> {
    let mut archive = Vec::new();
    crate::pack(root, &mut archive).unwrap();
    archive
}

/// Shares names with `new_data`, some for entries of another kind.
pub fn old_data() -> TempDir {
    let root = volumes(&["conf", "data", "logs", "data/base", "data/version"]);
    for name in ["conf/stale", "data/base/1", "data/base/stale", "data/version/1", "data/.hidden"] {
        fs::write(root.path().join(name), "old").unwrap();
    }
    root
}

pub fn new_data() -> TempDir {
    let root = volumes(&["conf", "data", "logs", "data/base", "data/old"]);
    for name in ["data/base/1", "data/version", "logs/today"] {
        fs::write(root.path().join(name), format!("new {name}")).unwrap();
    }
    fs::hard_link(root.path().join("data/base/1"), root.path().join("data/link")).unwrap();
    symlink("base", root.path().join("data/current")).unwrap();
    set(&root.path().join("data"), 999, 0o700);
    set(&root.path().join("conf"), 70, 0o3775);
    root
}

/// `new_data`, and every kind of entry and name that is hard to keep.
pub fn awkward_data() -> TempDir {
    let root = new_data();
    let data = root.path().join("data");
    let deep = data.join("d".repeat(200)).join(OsStr::from_bytes(&[0xfe; 255]));
    fs::create_dir_all(&deep).unwrap();
    fs::write(deep.join("file"), "deep").unwrap();
    fs::hard_link(deep.join("file"), data.join("long-link")).unwrap();
    fs::write(data.join(OsStr::from_bytes(b"caf\xe9 \n")), "").unwrap();
    for length in 93..98 {
        fs::write(data.join("n".repeat(length)), vec![1; 417 + length]).unwrap();
    }
    let large: Vec<_> = (0..700_001u32).map(|i| (i % 251) as u8).collect();
    fs::write(data.join("large"), large).unwrap();
    fs::create_dir(data.join("base/.cutover-restore")).unwrap();

    symlink("/nowhere", data.join("dangling")).unwrap();
    symlink(".//base/./../", data.join("untidy")).unwrap();
    symlink("..//x".repeat(60), data.join("long-target")).unwrap();
    fs::hard_link(data.join("dangling"), data.join("dangling-too")).unwrap();
    assert!(Command::new("mkfifo").arg(data.join("fifo")).status().unwrap().success());

    set(&data.join("large"), 3_000_000, 0o6755);
    set(&data.join("old"), 5, 0o1777);
    set(&data.join("version"), 999, 0o400);
    let times = [
        ("large", UNIX_EPOCH - Duration::from_millis(1250)),
        ("old", UNIX_EPOCH),
        ("base", UNIX_EPOCH + Duration::new(1_000_000_000, 7)),
    ];
    for (name, time) in times {
        File::open(data.join(name)).unwrap().set_modified(time).unwrap();
    }
    if is_root() {
        lchown(data.join("untidy"), Some(12), Some(13)).unwrap();
        set(&deep, 999, 0o500);
    }
    root
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn set(path: &Path, owner: u32, mode: u32) {
    if is_root() {
        lchown(path, Some(owner), Some(owner + 1)).unwrap();
    }
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}
