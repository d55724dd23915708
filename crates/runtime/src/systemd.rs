//! Installs the systemd unit that restarts the agent or Podman's API after a crash or a reboot.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use cutover_state::StateDir;
use tokio::process::Command;

/// Whether the host runs systemd, and the user has not switched its use off.
pub fn is_used() -> bool {
    is_running() && std::env::var_os("CUTOVER_SYSTEMD").is_none_or(|setting| setting != "0")
}

/// Returns whether systemd now runs the command. A user's session may have no systemd instance.
pub async fn install(home: &StateDir, component: &'static str, command: &[&Path]) -> bool {
    let Some(unit) = Unit::of(home, component) else { return false };
    is_used() && unit.install(command).await
}

/// What the unit's command has printed last, or `None` if there is no such unit.
pub async fn log(home: &StateDir, component: &'static str) -> Option<Vec<String>> {
    let unit = Unit::of(home, component).filter(|unit| unit.path.exists())?;
    let field = if unit.is_user_unit { "_SYSTEMD_USER_UNIT" } else { "_SYSTEMD_UNIT" };
    let mut journalctl = Command::new("journalctl");
    journalctl.args(["--quiet", "--output=cat", "--lines=5", &format!("{field}={}", unit.name)]);
    let output = journalctl.stdin(Stdio::null()).output().await.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect())
}

pub async fn remove(home: &StateDir, component: &'static str) {
    if let Some(unit) = Unit::of(home, component) {
        unit.remove().await;
    }
}

struct Unit {
    component: &'static str,
    name: String,
    path: PathBuf,
    is_user_unit: bool,
}

/// One word of a unit file, in which nothing is expanded.
fn quoted(word: &str) -> String {
    let escaped =
        word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('%', "%%");
    format!("\"{escaped}\"")
}

impl Unit {
    fn of(home: &StateDir, component: &'static str) -> Option<Self> {
        if !is_running() {
            return None;
        }
        let name = format!("{}.service", home.marked(&format!("cutover-{component}")));
        let is_user_unit = !rustix::process::geteuid().is_root();
        let folder = if is_user_unit {
            std::env::home_dir()?.join(".config/systemd/user")
        } else {
            "/etc/systemd/system".into()
        };
        Some(Self { component, path: folder.join(&name), name, is_user_unit })
    }

    async fn systemctl(&self, arguments: &[&str]) -> bool {
        succeeds(
            Command::new("systemctl").args(self.is_user_unit.then_some("--user")).args(arguments),
        )
        .await
    }

    async fn install(&self, command: &[&Path]) -> bool {
        let text = self.text(command, &std::env::var("PATH").unwrap_or_default());
        let has_folder =
            self.path.parent().is_some_and(|folder| std::fs::create_dir_all(folder).is_ok());
        // Without lingering, a user's unit would end at logout, with all that it has started.
        let started = has_folder
            && (!self.is_user_unit || linger().await)
            && std::fs::write(&self.path, text).is_ok()
            && self.systemctl(&["daemon-reload"]).await
            && self.systemctl(&["enable", &self.name]).await
            && self.systemctl(&["restart", &self.name]).await;
        if !started {
            self.remove().await;
        }
        started
    }

    async fn remove(&self) {
        if self.path.exists() {
            self.systemctl(&["disable", "--now", &self.name]).await;
            std::fs::remove_file(&self.path).ok();
            self.systemctl(&["daemon-reload"]).await;
        }
    }

    /// `KillMode=process` lets the proxy and the replicas outlive the command. SELinux lets systemd
    /// run no program from a home folder, but it may run a shell, which may.
    fn text(&self, command: &[&Path], search_path: &str) -> String {
        let words: Vec<_> =
            command.iter().map(|word| quoted(&word.to_string_lossy()).replace('$', "$$")).collect();
        let (target, user) = if self.is_user_unit {
            ("default.target", "")
        } else {
            ("multi-user.target", "User=root\n")
        };
        format!(
            "[Unit]\nDescription=cutover {}\nAfter=network.target\nStartLimitIntervalSec=0\n\n\
             [Service]\n{user}ExecStart=/bin/sh -c 'exec \"$$0\" \"$$@\"' {}\nEnvironment={}\nRestart=always\nRestartSec=1\nKillMode=process\nOOMPolicy=continue\n\n\
             [Install]\nWantedBy={target}\n",
            self.component,
            words.join(" "),
            quoted(&format!("PATH={search_path}")),
        )
    }
}

fn is_running() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// Keeps the user's units from ending with their last session, and says whether that holds now.
pub async fn linger() -> bool {
    let user = rustix::process::geteuid().as_raw().to_string();
    let mut loginctl = Command::new("loginctl");
    let shown = loginctl.args(["show-user", "-pLinger", &user]).stdin(Stdio::null()).output().await;
    shown.is_ok_and(|shown| shown.stdout.starts_with(b"Linger=yes"))
        || succeeds(Command::new("loginctl").args(["--no-ask-password", "enable-linger"])).await
}

async fn succeeds(command: &mut Command) -> bool {
    let status =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().await;
    status.is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_of_text() {
        let unit = Unit {
            component: "agent",
            name: String::new(),
            path: PathBuf::new(),
            is_user_unit: true,
        };
        let text = unit.text(&[Path::new("/a b/cutover"), Path::new("/%h/$X/\"")], "/bin");
        assert!(text.contains(r#"'exec "$$0" "$$@"' "/a b/cutover" "/%%h/$$X/\"""#), "{text}");
    }
}
