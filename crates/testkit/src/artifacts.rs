//! The programs that tests run.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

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
        let mut hasher = DefaultHasher::new();
        APP_SOURCE.hash(&mut hasher);
        let folder = Path::new(self.cache).join(format!("app-{:x}", hasher.finish()));
        fs::create_dir_all(&folder).unwrap();
        let lock = File::create(folder.join("lock")).unwrap();
        lock.lock().unwrap();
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
}
