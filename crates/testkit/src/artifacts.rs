//! Finds and builds the programs that tests run.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::Running;

const APP_SOURCE: &str = include_str!("../examples/app.rs");

/// Paths that cargo tells only to the test or benchmark that it compiles.
#[derive(Debug, Clone, Copy)]
pub struct Artifacts {
    /// `CARGO_BIN_EXE_cutover`
    pub cutover: &'static str,
    /// `CARGO_TARGET_TMPDIR`
    pub cache: &'static str,
}

impl Artifacts {
    /// The test app, compiled once for each version of its source. On Linux it is static.
    pub fn app(&self) -> PathBuf {
        let (folder, _lock) = self.locked_folder("app", APP_SOURCE);
        let app = folder.join("app");
        if !app.exists() {
            fs::write(folder.join("app.rs"), APP_SOURCE).unwrap();
            let mut rustc = Command::new("rustc");
            rustc.current_dir(&folder).args(["--edition=2024", "-Cstrip=symbols", "-oapp.new"]);
            if cfg!(target_os = "linux") {
                rustc.arg("-Ctarget-feature=+crt-static");
            }
            Running::start(rustc.arg("app.rs")).finish().ok();
            fs::rename(folder.join("app.new"), &app).unwrap();
        }
        app
    }

    /// A folder with all that pip needs for a `requirements.txt`, fetched once for each version of it.
    pub fn wheels(&self, requirements: &Path) -> PathBuf {
        let text = fs::read_to_string(requirements).unwrap();
        let (folder, _lock) = self.locked_folder("wheels", &text);
        let wheels = folder.join("wheels");
        if !wheels.exists() {
            let mut pip = Command::new("/usr/bin/pip");
            pip.args(["download", "--only-binary", ":all:", "--dest", "new", "--requirement"]);
            pip.arg(requirements).current_dir(&folder);
            Running::start(&mut pip).within(Duration::from_secs(600)).finish().ok();
            fs::rename(folder.join("new"), &wheels).unwrap();
        }
        wheels
    }

    /// cutover as it was at a commit of `repository`, built once.
    pub fn cutover_at(&self, repository: &Path, commit: &str) -> PathBuf {
        let (folder, _lock) = self.locked_folder("cutover", commit);
        let binary = folder.join("cutover");
        if !binary.exists() {
            let script = r#"rm -rf source && mkdir source
                git -C "$1" archive --output "$PWD/source.tar" "$2"
                tar -xf source.tar -C source
                (cd source && cargo build --locked --bin cutover --target-dir target)
                mv source/target/debug/cutover .
                rm -rf source source.tar"#;
            let mut shell = Command::new("sh");
            shell.args(["-ec", script, "sh"]).arg(repository).arg(commit).current_dir(&folder);
            Running::start(&mut shell).within(Duration::from_secs(3600)).finish().ok();
        }
        binary
    }

    /// The cache's folder for what is made from `source`. Other tests wait for it until the file drops.
    pub(crate) fn locked_folder(&self, kind: &str, source: &str) -> (PathBuf, File) {
        let mut hasher = DefaultHasher::new();
        source.hash(&mut hasher);
        let folder = Path::new(self.cache).join(format!("{kind}-{:x}", hasher.finish()));
        fs::create_dir_all(&folder).unwrap();
        let lock = File::create(folder.join("lock")).unwrap();
        lock.lock().unwrap();
        (folder, lock)
    }
}
