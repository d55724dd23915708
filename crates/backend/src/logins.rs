//! Fetches the secrets that a file names for its registry and its build.

use std::collections::BTreeMap;

use cutover_protocol::transfer::{RegistryCredential, RegistryLogin};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Build, Secret, SecretSource, Service, Username};

use crate::operator;

async fn secret(name: &str, source: &SecretSource) -> Result<Secret, Failure> {
    operator::fetch(source).await.map(Secret::new).map_err(|why| unfetched(name, &why))
}

fn unfetched(name: &str, why: &str) -> Failure {
    Failure::new(Code::SecretUnavailable, format!("could not fetch the secret {name} ({why})"))
        .hint("check its source in the file; run a command by hand to see what it says")
}

/// That of the file's `registry` block.
pub async fn login_of_file(service: &Service) -> Result<Option<RegistryLogin>, Failure> {
    let Some(registry) = &service.registry else { return Ok(None) };
    let username = match &registry.username {
        Username::Written(name) => Secret::new(name),
        Username::Fetched(source) => secret("registry.username", source).await?,
    };
    let password = secret("registry.password", &registry.password).await?;
    if password.expose().is_empty() {
        return Err(unfetched("registry.password", "it is empty"));
    }
    Ok(Some(RegistryLogin {
        server: registry.server.clone(),
        proof: RegistryCredential::Password { username, password },
    }))
}

pub async fn build_secrets(build: &Build) -> Result<BTreeMap<String, Secret>, Failure> {
    let mut values = BTreeMap::new();
    for (name, source) in &build.secrets {
        match (secret(&format!("build.secrets.{name}"), source).await, source) {
            (Ok(value), _) => drop(values.insert(name.clone(), value)),
            // The engine reads a file itself, so it need not be text.
            (Err(_), SecretSource::File(path)) if std::fs::File::open(path).is_ok() => {}
            (Err(failure), _) => return Err(failure),
        }
    }
    Ok(values)
}
