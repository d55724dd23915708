//! Clean-up that happens even when the test process is killed.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that runs a script once its standard input closes: on drop, or when this process dies.
pub(crate) struct Janitor(Child);

impl Janitor {
    pub fn hire(script: &str, configure: impl FnOnce(&mut Command)) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read -r _\n{script}"), "janitor"]);
        configure(&mut shell);
        // In a group of its own, Ctrl-C does not reach it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().unwrap())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}
