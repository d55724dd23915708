//! Gives `docker` or `podman` commands registry logins, without changing the operator's files.

use std::io::{self, Write};
use std::os::unix::fs::symlink;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cutover_protocol::Failure;
use cutover_protocol::transfer::{RegistryCredential, RegistryLogin};
use cutover_spec::Secret;
use fs_err::os::unix::fs::OpenOptionsExt;
use serde_json::{Map, Value, json};
use tokio::process::Command;

use crate::credentials::{
    AUTH_VARIABLE, VariableLogins, docker_folder, logins_of_variable, podman_files,
};
use crate::engine::EngineKind;
use crate::temp_folder::TempFolder;

const CONFIG: &str = "config.json";

/// A private copy of the operator's settings, with the file's login and those of
/// `DOCKER_AUTH_CONFIG`, which only the newest Docker reads by itself. It is removed on drop.
pub struct TempLogin {
    /// None where there is no login to add.
    folder: Option<TempFolder>,
    kind: EngineKind,
    /// To be masked in the commands' output.
    pub secrets: Vec<Secret>,
}

impl TempLogin {
    pub fn new(login: Option<&RegistryLogin>, kind: EngineKind) -> Result<Self, Failure> {
        Self::with(login, kind, false)
    }

    /// With a copy even where there is no login: `docker manifest` keeps its drafts in that folder.
    pub fn private(login: Option<&RegistryLogin>, kind: EngineKind) -> Result<Self, Failure> {
        Self::with(login, kind, kind != EngineKind::Podman)
    }

    fn with(
        login: Option<&RegistryLogin>,
        kind: EngineKind,
        always: bool,
    ) -> Result<Self, Failure> {
        let mut added = logins_of_variable()?;
        added.logins.extend(login.map(|login| (login.server.clone(), login.proof.clone())));
        let is_empty =
            added.logins.is_empty() && added.helpers.is_empty() && added.store.is_empty();
        let folder = (always || !is_empty).then(|| write(&added, kind)).transpose()?;
        let secrets = added.logins.into_iter().map(|(_, proof)| match proof {
            RegistryCredential::Password { password, .. } => password,
            RegistryCredential::IdentityToken(token) => token,
        });
        Ok(Self { folder, kind, secrets: secrets.collect() })
    }

    pub fn apply(&self, command: &mut Command) {
        let Some(folder) = self.folder.as_ref().map(TempFolder::path) else { return };
        // It would overrule the file's login.
        command.env_remove(AUTH_VARIABLE);
        match self.kind {
            EngineKind::Podman => command.env("REGISTRY_AUTH_FILE", folder.join(CONFIG)),
            EngineKind::Docker { .. } => command.env("DOCKER_CONFIG", folder),
        };
    }
}

fn write(added: &VariableLogins, kind: EngineKind) -> io::Result<TempFolder> {
    let folder = TempFolder::new()?;
    let own_folder = docker_folder().map(std::path::absolute).transpose()?;
    let mut own_files = if kind == EngineKind::Podman { podman_files() } else { Vec::new() };
    own_files.extend(own_folder.iter().map(|folder| folder.join(CONFIG)));
    let own = own_files.iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default();
    let mut config: Map<String, Value> = serde_json::from_slice(&own).unwrap_or_default();

    if !added.store.is_empty() {
        config.insert("credsStore".to_owned(), json!(added.store));
    }
    let own_helpers = config.get("credHelpers").and_then(Value::as_object).cloned();
    let mut helpers = own_helpers.unwrap_or_default();
    helpers.extend(added.helpers.iter().map(|(server, helper)| (server.clone(), json!(helper))));
    config.insert("credHelpers".to_owned(), helpers.into());
    for (server, proof) in &added.logins {
        let address =
            if kind == EngineKind::Podman { server } else { RegistryLogin::address(server) };
        let entry = match proof {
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
    }

    let path = folder.path().join(CONFIG);
    let mut file =
        fs_err::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(Value::from(config).to_string().as_bytes())?;
    if kind != EngineKind::Podman {
        // Contexts, builders and plugins are beside the file.
        for entry in own_folder.into_iter().flat_map(std::fs::read_dir).flatten().flatten() {
            if entry.file_name() != CONFIG && entry.file_name() != "manifests" {
                symlink(entry.path(), folder.path().join(entry.file_name()))?;
            }
        }
    }
    Ok(folder)
}
