//! Writes new files: all of them, or none.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cutover_spec::{Problem, Problems};
use fs_err::os::unix::fs::OpenOptionsExt;
use serde::Serialize;

use crate::Result;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct WrittenFile {
    pub path: PathBuf,
    /// Such as `accessory` or `secret`.
    pub kind: &'static str,
}

pub(super) const SECRET: &str = "secret";

#[derive(Default)]
pub struct Files(Vec<(WrittenFile, String)>);

impl Files {
    pub(crate) fn add(&mut self, path: &Path, kind: &'static str, text: String) {
        let path = path.strip_prefix(".").unwrap_or(path).to_owned();
        self.0.push((WrittenFile { path, kind }, text));
    }

    pub fn list(&self) -> Vec<WrittenFile> {
        self.0.iter().map(|(file, _)| file.clone()).collect()
    }

    /// Names each file that is in the way.
    pub fn check_absent(&self, hint: &str) -> Result<()> {
        let paths = self.0.iter().map(|(file, _)| &file.path);
        let present = paths.filter(|path| path.symlink_metadata().is_ok());
        let problems: Vec<_> =
            present.map(|path| Problem::new(path, "the file exists already", hint)).collect();
        if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
    }

    /// In order, so the file that leads to the others should be the last.
    pub fn write(&self) -> Result<()> {
        let mut created = Vec::new();
        for (file, text) in &self.0 {
            if let Err(error) = create(file, text, &mut created) {
                for path in created.iter().rev() {
                    fs_err::remove_file(path).or_else(|_| fs_err::remove_dir(path)).ok();
                }
                let hint = "check the folder's permissions and the room on its disk";
                return Err(Problems::one(&file.path, error.to_string(), hint));
            }
        }
        Ok(())
    }
}

fn create(file: &WrittenFile, text: &str, created: &mut Vec<PathBuf>) -> io::Result<()> {
    let folders = file.path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
    for folder in folders.collect::<Vec<_>>().into_iter().rev() {
        if !folder.is_dir() {
            fs_err::create_dir(folder)?;
            created.push(folder.to_owned());
        }
    }
    let mode = if file.kind == SECRET { 0o600 } else { 0o666 };
    let mut opened =
        fs_err::OpenOptions::new().write(true).create_new(true).mode(mode).open(&file.path)?;
    created.push(file.path.clone());
    opened.write_all(text.as_bytes())
}
