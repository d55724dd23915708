//! Runs a cleanup script at the end of a test, even if the test process is killed.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that runs a script once its standard input closes: on drop, or when this process dies.
pub(crate) struct Cleanup(Child);

impl Cleanup {
    pub fn register(script: &str, configure: impl FnOnce(&mut Command)) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read -r _\n{script}"), "cleanup"]);
        configure(&mut shell);
        // In a group of its own, Ctrl-C does not reach it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().unwrap())
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}
