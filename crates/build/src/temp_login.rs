//! Gives one `docker` or `podman` command a registry login, without changing the operator's files.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cutover_protocol::transfer::{RegistryCredential, RegistryLogin};
use cutover_spec::Secret;
use fs_err::os::unix::fs::OpenOptionsExt;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::credentials::{docker_folder, podman_files};
use crate::engine::EngineKind;

const CONFIG: &str = "config.json";

pub fn secret(login: &RegistryLogin) -> &Secret {
    match &login.proof {
        RegistryCredential::Password { password, .. } => password,
        RegistryCredential::IdentityToken(token) => token,
    }
}

/// The command sees a private copy of the operator's settings, which lasts as long as the result.
pub fn apply(
    login: &RegistryLogin,
    kind: EngineKind,
    command: &mut Command,
) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let own_folder = docker_folder().map(std::path::absolute).transpose()?;
    let mut own_files = if kind == EngineKind::Podman { podman_files() } else { Vec::new() };
    own_files.extend(own_folder.iter().map(|folder| folder.join(CONFIG)));
    let own = own_files.iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default();
    let mut config: Map<String, Value> = serde_json::from_slice(&own).unwrap_or_default();

    let address = if kind == EngineKind::Podman {
        &login.server
    } else {
        RegistryLogin::address(&login.server)
    };
    let entry = match &login.proof {
        RegistryCredential::Password { username, password } => {
            let pair = format!("{}:{}", username.expose(), password.expose());
            json!({"auth": BASE64_STANDARD.encode(pair)})
        }
        RegistryCredential::IdentityToken(token) => json!({"identitytoken": token.expose()}),
    };
    let mut set = |section: &str, value: Option<Value>| {
        let own = config.get(section).and_then(Value::as_object);
        let mut entries = own.cloned().unwrap_or_default();
        entries.remove(address);
        entries.extend(value.map(|value| (address.to_owned(), value)));
        config.insert(section.to_owned(), entries.into());
    };
    set("auths", Some(entry));
    // To Docker, a helper with no name means this file, whatever `credsStore` says.
    set("credHelpers", (kind != EngineKind::Podman).then(|| json!("")));

    let path = folder.path().join(CONFIG);
    let mut file =
        fs_err::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
    file.write_all(Value::from(config).to_string().as_bytes())?;
    if kind == EngineKind::Podman {
        command.env("REGISTRY_AUTH_FILE", path);
        return Ok(folder);
    }
    // Contexts, builders and plugins are beside the file.
    for entry in own_folder.into_iter().flat_map(std::fs::read_dir).flatten().flatten() {
        if entry.file_name() != CONFIG {
            symlink(entry.path(), folder.path().join(entry.file_name()))?;
        }
    }
    command.env("DOCKER_CONFIG", folder.path());
    Ok(folder)
}
