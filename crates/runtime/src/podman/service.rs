//! Starts and stops a Podman API service for one installation, so that none of the host's own units
//! is needed or changed.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use cutover_state::{StateDir, private_dir, write_synced};
use rustix::process::{Pid, Signal};
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::{docker, systemd};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A process of Podman's outlives each `exec` by 5 minutes otherwise, and a check may run each second.
const OVERRIDES: &str = "[engine]\nexit_command_delay = 10\n";

pub struct Service<'a>(pub &'a StateDir);

impl Service<'_> {
    fn script(&self) -> PathBuf {
        self.file("serve.sh")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.podman().join(name)
    }

    pub async fn answers(&self) -> bool {
        docker::engine_at(&docker::podman_socket(self.0)).await.is_some()
    }

    /// Has the script check the service, and replace it if it hangs. The agent's container cannot signal it.
    pub(crate) fn report_silence(&self) {
        fs_err::write(self.file("silent"), "").unwrap_or_else(|error| tracing::warn!("{error}"));
    }

    /// Starts it unless it runs. The answer is a warning where nothing will do so after a reboot.
    pub async fn start(&self, lowest_port: Option<u16>) -> Result<Option<Failure>, Failure> {
        if self.answers().await {
            return self.write_files().map(|()| None).or(Ok(None));
        }
        let is_first = !self.0.is_installed();
        if is_first {
            super::preflight::check(self.0, lowest_port).await?;
        }
        let started = self.launch().await;
        if started.is_err() && is_first {
            // Otherwise the host would be bound to an engine that never worked.
            self.remove().await;
            self.0.remove().ok();
        }
        started
    }

    async fn launch(&self) -> Result<Option<Failure>, Failure> {
        fs_err::create_dir_all(self.0.path())?;
        private_dir(&self.0.podman())?;
        private_dir(&self.0.runtime())?;
        // Two commands may install at once, and neither may restart the other's service.
        let lock = fs_err::File::create(self.file("install.lock"))?.into_parts().0;
        lock.lock()?;
        let mut warning = None;
        // Containers do not depend on a service that hangs, so it can be replaced.
        if self.is_running() && docker::is_silent(&docker::podman_socket(self.0)).await {
            self.remove().await;
        }
        if !self.is_running() {
            // A full disk must not keep it from starting.
            self.write_files()
                .or_else(|error| self.script().metadata().map(drop).or(Err(error)))?;
            let command = [Path::new("/bin/sh"), &self.script()];
            if !systemd::install(self.0, "podman", &command).await {
                self.spawn()?;
                warning = Some(self.no_boot_warning());
            }
        }
        let deadline = Instant::now() + TIMEOUT;
        while !self.answers().await {
            if Instant::now() > deadline {
                let log = std::fs::read_to_string(self.file("log")).unwrap_or_default();
                let last = log.lines().last().unwrap_or("its log is empty");
                let message = format!("Podman's API did not start: {last}");
                return Err(Failure::reported(Code::NoEngine, message).or_hint(
                    "`podman info` on the host shows whether Podman works for this user",
                ));
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(warning)
    }

    fn no_boot_warning(&self) -> Failure {
        let script = shell_words::quote(&self.script().to_string_lossy()).into_owned();
        Failure::new(Code::UnsupportedHost, "no systemd will start cutover after a reboot")
            .hint(format!("have the host run `sh {script} &` as this user when it boots"))
    }

    /// A shell reads its script as it goes, so each file is replaced and not rewritten.
    fn write_files(&self) -> io::Result<()> {
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
        let settings = format!(
            "export PATH={}\ncontainers={}\n",
            shell_words::quote(&path),
            shell_words::quote(&docker::started_at_boot(self.0).join(" ")),
        );
        let script = include_str!("serve.sh");
        for (name, text) in
            [("settings", &*settings), ("containers.conf", OVERRIDES), ("serve.sh", script)]
        {
            if std::fs::read_to_string(self.file(name)).is_ok_and(|old| old == text) {
                continue;
            }
            let new = self.file(&format!("{name}.{}", std::process::id()));
            write_synced(&new, text.as_bytes(), 0o644)?;
            fs_err::rename(new, self.file(name))?;
        }
        File::open(self.0.podman())?.sync_all()
    }

    fn spawn(&self) -> io::Result<()> {
        let mut command = Command::new("/bin/sh");
        command.arg(self.script()).current_dir("/").process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
    }

    fn is_running(&self) -> bool {
        let lock = File::open(self.file("lock"));
        lock.is_ok_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Ends it for good. Containers go on running.
    pub(crate) async fn remove(&self) {
        systemd::remove(self.0, "podman").await;
        let pid = std::fs::read_to_string(self.file("pid")).unwrap_or_default();
        if let Some(pid) = pid.trim().parse().ok().and_then(Pid::from_raw)
            && self.is_running()
        {
            rustix::process::kill_process(pid, Signal::TERM).ok();
            let deadline = Instant::now() + TIMEOUT;
            while self.is_running() && Instant::now() < deadline {
                sleep(Duration::from_millis(20)).await;
            }
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use cutover_testkit::{until, until_eq};

    use super::*;

    /// Its service notes each start, and answers while there is a file `answers`.
    const PODMAN: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
case $1 in system) echo >>starts; exec sleep 60;; *) test -e answers;; esac"#;

    #[test]
    fn a_service_that_is_reported_is_replaced_only_if_it_still_does_not_answer() {
        let root = tempfile::tempdir().unwrap();
        let home = StateDir::new(root.path());
        let service = Service(&home);
        private_dir(&home.podman()).unwrap();
        service.write_files().unwrap();
        let settings = r#"export PATH="$folder:$PATH""#;
        for (name, text) in [("settings", settings), ("text", PODMAN), ("answers", "")] {
            std::fs::write(service.file(name), text).unwrap();
        }
        // A file that this process wrote may be open in another test's child, and so cannot run.
        let mut script = std::process::Command::new("sh")
            .args(["-c", "cp text podman && chmod +x podman && exec sh ./serve.sh"])
            .current_dir(home.podman())
            .spawn()
            .unwrap();
        let starts = || std::fs::read(service.file("starts")).unwrap_or_default().len();
        until_eq(starts, 1_usize);

        service.report_silence();
        until("it is checked", || !service.file("silent").exists());
        let first = std::fs::read_to_string(service.file("service.pid")).unwrap();
        assert_eq!(starts(), 1);
        assert!(Path::new("/proc").join(first.trim()).join("cwd").exists());

        std::fs::remove_file(service.file("answers")).unwrap();
        service.report_silence();
        until_eq(starts, 2_usize);
        rustix::process::kill_process(Pid::from_child(&script), Signal::TERM).unwrap();
        script.wait().unwrap();
    }
}
