//! Installs the Debian packages that a fleet needs, and the programs that its tests compare with.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use crate::Running;

pub(super) const FLEET: &str = include_str!("packages.txt");

fn is_installed(package: &str) -> bool {
    let query = Command::new("dpkg-query").args(["-Wf", "${db:Status-Status}", package]).output();
    query.is_ok_and(|output| output.stdout == b"installed")
}

/// Installs those that are missing.
pub(super) fn install<'a>(packages: impl IntoIterator<Item = &'a str>) {
    static PRESENT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut present = PRESENT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let mut missing: Vec<_> = packages.into_iter().filter(|it| !present.contains(*it)).collect();
    present.extend(missing.extract_if(.., |it| is_installed(it)).map(str::to_owned));
    if missing.is_empty() {
        return;
    }
    eprintln!("installing {}", missing.join(", "));
    let apt_get = |arguments: &[&str]| {
        let mut command = Command::new("apt-get");
        command.env("DEBIAN_FRONTEND", "noninteractive").arg("-oDPkg::Lock::Timeout=600");
        Running::start(command.args(arguments)).within(Duration::from_secs(900)).finish().ok();
    };
    apt_get(&["update"]);
    apt_get(&[&["install", "--yes", "--no-install-recommends"], &missing[..]].concat());
}

/// The files of a package that would start a server on this machine if it were installed.
pub(super) fn unpack(package: &str, cache: &Path) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let folder = cache.join(package);
    if !folder.exists() {
        let draft = tempfile::tempdir_in(cache).unwrap();
        let script = r#"apt-get download "$1" || { apt-get update && apt-get download "$1"; }
            dpkg-deb --extract ./*.deb files"#;
        let mut shell = Command::new("sh");
        shell.args(["-ec", script, "sh", package]).current_dir(draft.path());
        Running::start(&mut shell).within(Duration::from_secs(300)).finish().ok();
        // Another process may have come first.
        let renamed = std::fs::rename(draft.path().join("files"), &folder);
        assert!(folder.exists(), "{renamed:?}");
    }
    folder
}
