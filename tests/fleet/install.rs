//! Tests installing the released binary, as users do.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cutover_testkit::{Fleet, Running};

use crate::ARTIFACTS;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn run(command: &mut Command) {
    Running::start(command).within(Duration::from_secs(1800)).finish().ok();
}

/// Unpacks every crate into `root`, and gives the folder of each with its name.
fn package(root: &Path) -> Vec<(String, PathBuf)> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["package", "--workspace", "--locked", "--no-verify", "--allow-dirty"]);
    run(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).arg("--target-dir").arg(root));
    let unpack = |file: PathBuf| {
        let name = file.file_name()?.to_str()?.strip_suffix(&format!("-{VERSION}.crate"))?;
        run(Command::new("tar").current_dir(root).arg("-xzmf").arg(&file));
        Some((name.to_owned(), root.join(format!("{name}-{VERSION}"))))
    };
    fs::read_dir(root.join("package"))
        .unwrap()
        .filter_map(|it| unpack(it.unwrap().path()))
        .collect()
}

pub fn the_packaged_crates_give_a_binary_that_deploys_outside_the_checkout() {
    let root = tempfile::tempdir().unwrap();
    let (main, binary) =
        (root.path().join(format!("cutover-{VERSION}")), root.path().join("bin/cutover"));
    let mut install = Command::new(env!("CARGO"));
    install.current_dir(root.path()).args(["install", "--locked", "--root", ".", "--path"]);
    install.arg(&main);
    // In place of the registry, which does not have this version yet.
    for (name, folder) in package(root.path()).iter().filter(|(_, folder)| *folder != main) {
        install.arg("--config").arg(format!("patch.crates-io.{name}.path={folder:?}"));
    }
    // Optimising would take most of CI's time, and changes nothing that is tested here.
    if std::env::var_os("CI").is_some() {
        install.arg("--debug").arg("--target-dir").arg(Path::new(ARTIFACTS.cache).join(".."));
    }
    run(&mut install);

    let fleet = Fleet::boot_bare(ARTIFACTS, 2);
    let readme = fs::read_to_string(main.join("README.md")).unwrap();
    let first = readme.lines().find_map(|line| line.strip_prefix("cargo run -- ")).unwrap();
    let demo = format!("cd {main:?}; {binary:?} {first}; curl -sS --fail http://127.0.0.1:8080/");
    fleet.sh(&demo).ok().says("deployed default.hello.web");

    let mut project = fleet.project("hello");
    project.use_binary(binary).set("hosts", "[root@h1, deploy@h2]");
    for version in ["v1", "v2"] {
        project.deploy(version).ok();
        for endpoint in fleet.endpoints("hello") {
            assert_eq!(endpoint.version(), version);
        }
    }
}
