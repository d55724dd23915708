//! Boots one machine: a process tree in namespaces of its own.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::Engine;
use crate::namespaces::{Namespaces, PATH};
use crate::{Outcome, Running};

/// Its first process ends when its input closes, and the kernel then kills all the others. So a
/// drop is a power cut, and nothing outlives this process.
pub(super) struct Machine {
    launcher: Child,
    pub namespaces: Namespaces,
}

impl Machine {
    pub fn switch_on(fleet: &Path, name: &str, engine: Engine) -> Self {
        let mut launcher = Command::new("unshare")
            .args(["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"])
            .args(["sh", "-c", include_str!("init.sh"), "init"])
            .arg(fleet)
            .args([name, engine.word()])
            .current_dir("/")
            .env_clear()
            .env("PATH", PATH)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(launcher.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let Ok(init) = line.trim().parse() else {
            panic!("{name} did not boot: {:?}", launcher.wait())
        };
        Self { launcher, namespaces: Namespaces::of(init) }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.launcher.wait();
    }
}

/// Runs a script as root on a machine. It stops at the first command that fails.
#[track_caller]
pub(super) fn sh(machine: &Namespaces, home: &Path, script: &str) -> Outcome {
    let mut shell = machine.command(Path::new("/"), "sh");
    machine.start(shell.args(["-ec", script]).env("HOME", home)).finish()
}

/// Runs `ip` in a machine's network, but where process IDs mean what they mean to us.
#[track_caller]
pub(super) fn ip(machine: &Namespaces, arguments: &str) {
    let mut command = Command::new("nsenter");
    command.env("PATH", PATH).arg(format!("--target={}", machine.init)).args(["--net", "ip"]);
    Running::start(command.args(arguments.split(' '))).finish().ok();
}
