//! Checks that this user's Podman can run cutover, before the first install.

use std::io::ErrorKind;
use std::process::Stdio;

use cutover_protocol::podman::Info;
use cutover_protocol::{Code, Failure};
use cutover_state::StateDir;
use tokio::process::Command;

use crate::location::has_program;
use crate::{docker, systemd};

const MAX_SOCKET_PATH: usize = 107;

/// Changes nothing of cutover's. It turns lingering on last, where the user needs it.
pub async fn check(home: &StateDir, lowest_port: Option<u16>) -> Result<(), Failure> {
    let info = podman_info().await?;
    info.judge()?;
    let socket = docker::podman_socket(home);
    if socket.as_os_str().len() > MAX_SOCKET_PATH {
        let message = format!("{} is too long a path for Podman's socket", socket.display());
        return Failure::unsupported_host(message, "set CUTOVER_HOME to a shorter one");
    }
    if let Some(program) = ["flock", "setsid"].into_iter().find(|name| !has_program(name)) {
        return Failure::unsupported_host(
            format!("the host has no `{program}`"),
            "install util-linux",
        );
    }
    let allowed = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    let allowed = allowed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    if let Some(port) = lowest_port.filter(|port| info.is_rootless() && *port < allowed) {
        return Failure::unsupported_host(
            format!("rootless Podman may not open port {port}"),
            &format!(
                "allow it with `sysctl net.ipv4.ip_unprivileged_port_start={port}`, or use ports \
                 from {allowed} up"
            ),
        );
    }
    if info.is_rootless() && systemd::is_used() && !systemd::linger().await {
        return Failure::unsupported_host(
            "this user's containers would end at logout, and the user may not turn lingering on",
            "run `cutover bootstrap`, or `sudo loginctl enable-linger USER` on the host",
        );
    }
    Ok(())
}

async fn podman_info() -> Result<Info, Failure> {
    let mut podman = Command::new("podman");
    podman.args(["info", "--format", "json"]).current_dir("/").stdin(Stdio::null());
    let broken = |why: &str| {
        Failure::reported(Code::NoEngine, format!("Podman does not work for this user: {why}"))
            .or_hint("run `podman info` on the host, and fix what it reports")
    };
    let output = podman.output().await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::new(Code::NoEngine, "no container engine: no `podman`")
            .hint("run `cutover bootstrap`, or remove `runtime: podman`"),
        _ => broken(&error.to_string()),
    })?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match serde_json::from_slice(&output.stdout) {
        Ok(info) if output.status.success() => Ok(info),
        _ => Err(broken(stderr.lines().last().unwrap_or("its answer could not be read"))),
    }
}
