//! Whether this user's Podman can carry an installation.

use std::io::ErrorKind;
use std::process::Stdio;

use cutover_protocol::podman::Info;
use cutover_protocol::{Code, Failure};
use cutover_state::StateDir;
use tokio::process::Command;

use super::Service;
use crate::site::has_program;
use crate::systemd;

const MAX_SOCKET_PATH: usize = 107;

fn unsupported(message: impl Into<String>, hint: &str) -> Result<(), Failure> {
    Err(Failure::new(Code::UnsupportedHost, message).hint(hint))
}

/// Changes nothing of cutover's. It turns lingering on last, where the user needs it.
pub async fn check(home: &StateDir, lowest_port: Option<u16>) -> Result<(), Failure> {
    let info = ask().await?;
    info.judge()?;
    let socket = Service(home).socket();
    if socket.as_os_str().len() > MAX_SOCKET_PATH {
        let message = format!("{} is too long a path for Podman's socket", socket.display());
        return unsupported(message, "set CUTOVER_HOME to a shorter one");
    }
    if let Some(program) = ["flock", "setsid"].into_iter().find(|it| !has_program(it)) {
        return unsupported(format!("the host has no `{program}`"), "install util-linux");
    }
    let allowed = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    let allowed = allowed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    if let Some(port) = lowest_port.filter(|port| info.is_rootless() && *port < allowed) {
        return unsupported(
            format!("rootless Podman may not open port {port}"),
            &format!(
                "allow it with `sysctl net.ipv4.ip_unprivileged_port_start={port}`, or use ports \
                 from {allowed} up"
            ),
        );
    }
    if info.is_rootless()
        && systemd::Unit::is_wanted()
        && systemd::runs()
        && !systemd::linger().await
    {
        return unsupported(
            "this user's containers would end at logout, and the user may not turn lingering on",
            "run `cutover bootstrap`, or `sudo loginctl enable-linger USER` on the host",
        );
    }
    Ok(())
}

async fn ask() -> Result<Info, Failure> {
    let mut podman = Command::new("podman");
    podman.args(["info", "--format", "json"]).current_dir("/").stdin(Stdio::null());
    let broken = |why: &str| {
        Failure::reported(Code::NoEngine, format!("Podman does not work for this user: {why}"))
            .or_hint("run `podman info` on the host, and mend what it says")
    };
    let output = podman.output().await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::new(Code::NoEngine, "no container engine: no `podman`")
            .hint("run `cutover bootstrap`, or remove `runtime: podman`"),
        _ => broken(&error.to_string()),
    })?;
    let said = String::from_utf8_lossy(&output.stderr);
    let info = serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success());
    info.ok_or_else(|| broken(said.lines().last().unwrap_or("its answer could not be read")))
}
