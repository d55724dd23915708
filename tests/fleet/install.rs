//! The binary as users get it.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cutover_testkit::{Fleet, Running};

use crate::ARTIFACTS;

/// It installs the checkout's HEAD, so what is not committed is not tested.
pub fn the_installed_binary_deploys_from_outside_the_checkout() {
    let root = tempfile::tempdir().unwrap();
    let mut install = Command::new(env!("CARGO"));
    install.current_dir(root.path()).args(["install", "--locked", "--root", ".", "--git"]);
    install.arg(concat!("file://", env!("CARGO_MANIFEST_DIR")));
    // Optimising would take most of CI's time, and changes nothing that is tested here.
    if std::env::var_os("CI").is_some() {
        install.arg("--debug").arg("--target-dir").arg(Path::new(ARTIFACTS.cache).join(".."));
    }
    Running::start(&mut install).within(Duration::from_secs(1800)).finish().ok();

    let fleet = Fleet::boot(ARTIFACTS, 2);
    let mut project = fleet.project("hello");
    project.use_binary(root.path().join("bin/cutover")).set("hosts", "[root@h1, deploy@h2]");
    for version in ["v1", "v2"] {
        project.deploy(version).ok();
        for endpoint in fleet.endpoints("hello") {
            assert_eq!(endpoint.version(), version);
        }
    }
}
