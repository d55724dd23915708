//! Removes a temporary file or ends a program if this process is killed, when no destructor runs.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// A shell that runs a script when its input closes, which the end of this process does, even by KILL.
/// To drop it calls that off: the destructor of what it stands beside does the work then.
#[derive(Debug)]
pub struct Cleanup(Option<Child>);

impl Cleanup {
    /// Of a file, or of a folder with all that is in it. The path must be absolute.
    pub fn remove(path: &Path) -> Self {
        // Files keep their modes, since they may be hard links to the user's own.
        Self::start(r#"find "$1" -type d -exec chmod u+rwx {} +; rm -rf "$1""#, &[path.as_os_str()])
    }

    pub fn terminate(pid: u32) -> Self {
        Self::start(r#"kill "$1""#, &[OsStr::new(&pid.to_string())])
    }

    pub fn run(command: &[&OsStr]) -> Self {
        Self::start(r#"exec "$@""#, command)
    }

    /// Where no shell starts, the work goes on without one.
    fn start(script: &str, arguments: &[&OsStr]) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read -r _; {script}"), "cutover-cleanup"]).args(arguments);
        // In a group of its own, Ctrl-C does not reach it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().ok())
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let Some(shell) = &mut self.0 {
            shell.kill().ok();
            shell.wait().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_when_its_input_closes_and_not_when_it_is_dropped() {
        let folder = std::env::temp_dir().join(format!("cutover $(x) {}", std::process::id()));
        std::fs::create_dir_all(folder.join("inner")).unwrap();
        drop(Cleanup::remove(&folder));
        assert!(folder.exists());
        // To wait closes its input, as the end of this process would.
        Cleanup::remove(&folder).0.as_mut().unwrap().wait().unwrap();
        assert!(!folder.exists());
    }
}
