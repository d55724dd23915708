//! Locates the uploaded bundle that this process was started from.

use std::path::PathBuf;

use cutover_protocol::bridge::{BUILD_VARIABLE, BUNDLE_VARIABLE};
use cutover_protocol::{Code, Failure};

/// A folder with `root/`, a whole file system for the binary (`root/cutover`, its loader and its
/// libraries), and `cutover`, a script that runs it from there.
#[derive(Debug, Clone)]
pub struct Bundle {
    pub folder: PathBuf,
    /// The hash of the binary.
    pub build: String,
}

impl Bundle {
    pub fn of_this_process() -> Result<Self, Failure> {
        let found = std::env::var_os(BUNDLE_VARIABLE).zip(std::env::var(BUILD_VARIABLE).ok());
        found.map(|(folder, build)| Self { folder: folder.into(), build }).ok_or_else(|| {
            Failure::new(Code::Usage, "this command is for cutover's own use on a host")
                .hint("`cutover deploy` starts it")
        })
    }

    pub fn launcher(&self) -> PathBuf {
        self.folder.join("cutover")
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.folder.join("root")
    }
}
