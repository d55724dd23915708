//! Identifies a process by its PID and start time, so that a reused PID is never mistaken for it.

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pid: u32,
    birth: String,
}

#[cfg(target_os = "linux")]
fn birth(pid: u32) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(format!("{}+{}", boot.trim(), fields.nth(18)?))
}

#[cfg(not(target_os = "linux"))]
fn birth(pid: u32) -> Option<String> {
    let ps = std::process::Command::new("ps")
        .args(["-o", "lstart=", "-p", &pid.to_string()])
        .output()
        .ok()?;
    ps.status.success().then(|| String::from_utf8_lossy(&ps.stdout).trim().to_owned())
}

impl Identity {
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { pid, birth: birth(pid)? })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn is_alive(&self) -> bool {
        birth(self.pid).as_ref() == Some(&self.birth)
    }

    fn living_pid(&self) -> Option<Pid> {
        self.is_alive().then(|| Pid::from_raw(self.pid.try_into().ok()?))?
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.living_pid() {
            rustix::process::kill_process(pid, signal).ok();
        }
    }

    /// Signals the group that the process leads.
    pub fn signal_group(&self, signal: Signal) {
        if let Some(pid) = self.living_pid() {
            rustix::process::kill_process_group(pid, signal).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_the_same_number_is_not_the_same() {
        let own = Identity::of(std::process::id()).unwrap();
        assert!(own.is_alive());
        assert!(!Identity { birth: "another".to_owned(), ..own }.is_alive());
    }
}
