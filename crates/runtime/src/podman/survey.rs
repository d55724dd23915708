//! Whether this user's Podman can carry an installation.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;

use cutover_home::Home;
use cutover_wire::{Code, Failure};
use serde::Deserialize;
use tokio::process::Command;

use super::Service;
use crate::site::has_program;
use crate::systemd::Unit;

/// Earlier ones neither isolate networks nor say whose container has died.
const OLDEST: (u32, u32) = (4, 3);
const MAX_SOCKET_PATH: usize = 107;

#[derive(Debug)]
pub struct Survey {
    pub version: String,
    pub is_rootless: bool,
    /// Where images and volumes are.
    pub storage: PathBuf,
    /// What does not keep a deploy from working.
    pub warnings: Vec<Failure>,
}

/// The parts of `podman info` that matter here.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    host: HostInfo,
    store: Store,
    version: Version,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HostInfo {
    event_logger: String,
    network_backend: String,
    service_is_remote: bool,
    security: Security,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Security {
    rootless: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Store {
    graph_root: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Version {
    version: String,
}

fn unsupported(message: impl Into<String>, hint: &str) -> Result<(), Failure> {
    Err(Failure::new(Code::UnsupportedHost, message).hint(hint))
}

/// Changes nothing of cutover's.
pub async fn check(home: &Home) -> Result<Survey, Failure> {
    let info = ask().await?;
    judge(&info)?;
    let service = Service(home);
    if service.socket().as_os_str().len() > MAX_SOCKET_PATH {
        unsupported(
            format!("{} is too long a path for Podman's socket", service.socket().display()),
            "set CUTOVER_HOME to a shorter one",
        )?;
    }
    if !has_program("flock") {
        unsupported("the host has no `flock`", "install util-linux")?;
    }
    let has_unit = Unit::is_wanted() && Unit::of(home, "podman").is_some();
    Ok(Survey {
        version: info.version.version,
        is_rootless: info.host.security.rootless,
        storage: info.store.graph_root,
        warnings: (!has_unit).then(|| service.no_boot()).into_iter().collect(),
    })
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
            .hint("install Podman on the host, or remove `runtime: podman`"),
        _ => broken(&error.to_string()),
    })?;
    let said = String::from_utf8_lossy(&output.stderr);
    let info = serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success());
    info.ok_or_else(|| broken(said.lines().last().unwrap_or("its answer could not be read")))
}

fn judge(Info { host, version: Version { version }, .. }: &Info) -> Result<(), Failure> {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST {
        let (major, minor) = OLDEST;
        let message = format!("Podman {version} is older than {major}.{minor}");
        return unsupported(message, "upgrade Podman, or install Docker");
    }
    if host.service_is_remote {
        return unsupported(
            "this Podman runs its containers on another machine",
            "name that machine in `hosts`, or use `runtime: process`",
        );
    }
    if host.network_backend != "netavark" {
        return unsupported(
            format!("Podman's network backend is {}, and not netavark", host.network_backend),
            "install netavark and aardvark-dns, and set `network_backend = \"netavark\"` under \
             [network] in containers.conf while no container exists",
        );
    }
    if host.event_logger == "none" {
        return unsupported(
            "Podman reports no events, so a replica's end would go unseen",
            "remove `events_logger = \"none\"` from containers.conf",
        );
    }
    if host.security.rootless {
        return unsupported("rootless Podman is not supported by this version", "connect as root");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_podman_that_cannot_serve_has_its_own_reason() {
        for (version, backend, events, remote, reason) in [
            ("4.3.1", "netavark", "file", false, ""),
            ("10.0.0-dev", "netavark", "journald", false, ""),
            ("3.4.4", "", "journald", false, "older than 4.3"),
            ("4.2.0", "netavark", "file", false, "older than 4.3"),
            ("4.9.3", "cni", "file", false, "is cni"),
            ("5.4.2", "netavark", "none", false, "no events"),
            ("5.4.2", "netavark", "file", true, "another machine"),
        ] {
            let host = json!({
                "networkBackend": backend, "eventLogger": events, "serviceIsRemote": remote
            });
            let info = json!({"host": host, "version": {"Version": version}});
            let refusal = judge(&serde_json::from_value(info).unwrap()).err();
            let message = refusal.map(|it| it.message).unwrap_or_default();
            assert!(
                message.contains(reason) && message.is_empty() == reason.is_empty(),
                "{message}"
            );
        }
    }
}
